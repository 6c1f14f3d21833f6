"""Growing the layers from the sensors to the features. Each function returns the sources of its outputs.

Swish has no identity, so an added layer also gets a linear shortcut. An added memory feeds the heads beside the layers.
The checkpoint records such differences as `inherited`.
"""

from itertools import accumulate

import torch
from torch import Tensor, nn

from paceline.growth.layers import Sources, gathered, graft, graft_linear, grow_memory, grow_stack, widened
from paceline.growth.own_modules import grow_own_module
from paceline.growth.plan import GrowthPlan
from paceline.growth.sensors import NEW
from paceline.networks.backbone import Backbone, SensorEncoder
from paceline.networks.encoders.attention import ENTITY_WIDTH, EntityEncoder
from paceline.networks.encoders.boards import LineEncoder, SharedLayer
from paceline.networks.encoders.images import Convolution, ImageEncoder
from paceline.networks.encoders.pooled import PooledEncoder
from paceline.networks.goals import GoalLayer
from paceline.networks.layers import Stack, layer_norm
from paceline.networks.normalizer import Normalizers
from paceline.networks.own.modules import OwnModule

UNMEASURED_SCALE = 2.0**-14  # so small that nothing is clipped, and a power of two so that nothing is rounded


def grow_normalizers(normalizers: Normalizers, old: Normalizers, plan: GrowthPlan) -> None:
    """Values that were not normalised before have no statistics yet. `PostLoadCalibration` measures them."""
    for index, normalizer in normalizers.by_sensor.items():
        if match := plan.sensors.get(index):
            origin = torch.tensor(match.values, dtype=torch.int64)
            known = origin != NEW
            if before := old.by_sensor.get(match.old):
                for name, values in normalizer.named_buffers():
                    values[known] = before.get_buffer(name)[origin[known]]
            else:
                normalizer.squares[known] = UNMEASURED_SCALE**-2
                normalizer.derive()


def grow_backbone(body: Backbone, old: Backbone, plan: GrowthPlan, extra: Sources | None = None) -> Sources | None:
    """`extra` is for inputs beside the observations. None if the old features are gone."""
    inputs, own = grow_encoder(body.encoder, body.normalizers, old.encoder, old.normalizers, plan)
    features = grow_trunk(body.trunk, old.trunk, inputs.then(extra) if extra else inputs, plan)
    if features is None:
        return None
    if body.goal and old.goal:
        sizes = {index: old.encoder.sizes[index] for index in old.goal_indices}
        goals = _lined_up({index: own[index] for index in body.goal_indices}, sizes, plan)
        features = _grow_goal_layer(body.goal, old.goal, features, goals, body.goal.normed)
    elif old.goal:
        if not isinstance(body.trunk, Stack):
            return None
        features = _without_goals(body.trunk.pairs()[-1][0], old.goal, features, body.trunk.normed)
    features = grow_memory(body.memory, old.memory, features)
    return features and features.then(_cell_scores(body, old, plan))


def _cell_scores(body: Backbone, old: Backbone, plan: GrowthPlan) -> Sources:
    scores = {}
    for index, board in body.boards.items():
        before = old.boards.get(plan.sensors[index].old) if index in plan.sensors else None
        scores[index] = Sources.padded(board.cells if before and before.sides == board.sides else 0, board.cells)
    return _lined_up(scores, {index: board.cells for index, board in old.boards.items()}, plan)


def grow_trunk(trunk: Stack | OwnModule, old: Stack | OwnModule, inputs: Sources, plan: GrowthPlan) -> Sources | None:
    """None if the old features are gone."""
    if isinstance(trunk, OwnModule) and isinstance(old, OwnModule):
        return _grow_own(trunk, old, inputs, "the backbone", plan)
    if isinstance(trunk, OwnModule) or isinstance(old, OwnModule):
        return None
    features = grow_stack(trunk, old, plan.layers, inputs)
    return features if len(plan.layers) == len(plan.old.network.widths) else None


def _grow_own(module: OwnModule, old: OwnModule, inputs: Sources, title: str, plan: GrowthPlan) -> Sources | None:
    has_old_features, change = grow_own_module(module, old, inputs, title)
    if change:
        plan.changes.append(change)
    return Sources.padded(old.output_size, module.output_size) if has_old_features else None


def grow_encoder(
    encoder: SensorEncoder, normalizers: Normalizers, old: SensorEncoder, old_normalizers: Normalizers, plan: GrowthPlan
) -> tuple[Sources, dict[int, Sources]]:
    """Also returns the sources of each vector's or image's own encoding."""
    own = {}
    for index, size in encoder.sizes.items():
        match = plan.sensors.get(index)
        own[index] = Sources.padded(0, size)
        if match is None:
            continue
        module = encoder.encoders.get(index)
        before = old.encoders.get(match.old)
        sensor = plan.old.spec.sensors[match.old]
        old_size = sensor.shape[-1] if sensor.kind == "entities" else sensor.shape[0]
        values = _vector(normalizers, old_normalizers, index, old_size, plan)
        if isinstance(module, ImageEncoder) and isinstance(before, ImageEncoder):
            own[index] = _grow_image_encoder(module, before, index, plan)
        elif isinstance(module, PooledEncoder) and isinstance(before, PooledEncoder):
            own[index] = _grow_pooled_encoder(module, before, match.values)
        elif isinstance(module, LineEncoder) and isinstance(before, LineEncoder):
            own[index] = _grow_line_encoder(module, before, match.values)
        elif isinstance(module, OwnModule) and isinstance(before, OwnModule):
            title = f"the encoder of '{plan.new.spec.sensors[index].name}'"
            own[index] = _grow_own(module, before, values, title, plan) or own[index]
        elif module is None and before is None:
            own[index] = values
    inputs = _lined_up(own, old.sizes, plan)
    if encoder.entities and old.entities:
        _grow_entities(encoder.entities, encoder.entity_indices, old.entities, old.entity_indices, inputs, plan)
    pooled = Sources.padded(ENTITY_WIDTH if old.entities else 0, ENTITY_WIDTH if encoder.entities else 0)
    return inputs.then(pooled), own


def _lined_up(encodings: dict[int, Sources], old_sizes: dict[int, int], plan: GrowthPlan) -> Sources:
    """Sensors' encodings end to end, given the sizes of those that the old network had end to end."""
    starts = dict(zip(old_sizes, accumulate(old_sizes.values(), initial=0)))
    parts = [
        sources.after(starts[match.old])
        if (match := plan.sensors.get(index)) and match.old in starts
        else Sources.padded(0, len(sources.origin))
        for index, sources in encodings.items()
    ]
    return gathered(parts, sum(old_sizes.values()))


def _vector(normalizers: Normalizers, old: Normalizers, index: int, old_size: int, plan: GrowthPlan) -> Sources:
    """Undoes the new normaliser and applies the old one, which folds any difference into the weights that follow."""
    match = plan.sensors[index]
    origin, scale, shift, _ = Sources.of(match.values, old_size)
    known = origin != NEW
    if now := normalizers.by_sensor.get(index):
        scale[known], shift[known] = 1 / now.scale[known].double(), now.center[known].double()
    if before := old.by_sensor.get(match.old):
        old_scale = before.scale[origin[known]].double()
        scale[known], shift[known] = scale[known] * old_scale, (shift[known] - before.center[origin[known]]) * old_scale
    return Sources(origin, scale, shift, old_size)


def _grow_image_encoder(encoder: ImageEncoder, old: ImageEncoder, index: int, plan: GrowthPlan) -> Sources:
    match = plan.sensors[index]
    nothing = Sources.padded(0, encoder.dense.out_features)
    shape = plan.new.spec.sensors[index].shape
    old_shape = plan.old.spec.sensors[match.old].shape
    if plan.new.network.vis_encode_type != plan.old.network.vis_encode_type:
        return nothing
    channels = torch.tensor(match.values, dtype=torch.int64)
    for stage, before in zip(encoder.stages, old.stages):
        _grow_convolution(stage, before, channels)
        channels = torch.arange(len(stage.weight))
    if shape[1:] != old_shape[1:]:
        return nothing
    pixels = encoder.dense.in_features // len(channels)
    flat = torch.where(channels[:, None] == NEW, NEW, channels[:, None] * pixels + torch.arange(pixels))
    return graft_linear(encoder.dense, old.dense, Sources.of(flat.ravel().tolist(), old.dense.in_features))


def _grow_convolution(layer: Convolution, old: Convolution, channels: Tensor) -> None:
    filters = old.weight[:, channels] * (channels != NEW)[:, None, None]
    layer.load_state_dict(old.state_dict() | {"weight": filters})


def _grow_pooled_encoder(encoder: PooledEncoder, old: PooledEncoder, sources: list[int]) -> Sources:
    _grow_convolution(encoder.cells, old.cells, torch.tensor(sources, dtype=torch.int64))
    encoder.patterns.load_state_dict(old.patterns.state_dict())
    if encoder.sides != old.sides:
        return Sources.padded(0, encoder.of_cells.out_features)
    for layer, before in (encoder.of_cells, old.of_cells), (encoder.of_matches, old.of_matches):
        outputs = graft_linear(layer, before, Sources.padded(before.in_features, layer.in_features))
    return outputs


def _grow_line_encoder(encoder: LineEncoder, old: LineEncoder, sources: list[int]) -> Sources:
    channels = torch.tensor(sources, dtype=torch.int64)

    def grow_filters(layer: SharedLayer, before: SharedLayer) -> None:
        filters = before.weight.unflatten(1, (old.channels, -1))[:, channels] * (channels != NEW)[:, None]
        layer.load_state_dict({"weight": filters.flatten(1), "bias": before.bias})

    grow_filters(encoder.lines, old.lines)
    grow_filters(encoder.neighbors, old.neighbors)
    encoder.mix.load_state_dict(old.mix.state_dict())
    encoder.score.load_state_dict(old.score.state_dict())
    if encoder.sides != old.sides:
        return Sources.padded(0, encoder.output_size)
    inputs = Sources.padded(old.dense.in_features, encoder.dense.in_features)
    return graft_linear(encoder.dense, old.dense, inputs).then(Sources.padded(old.cells, encoder.cells))


def _grow_entities(
    encoder: EntityEncoder,
    indices: list[int],
    old: EntityEncoder,
    old_indices: list[int],
    others: Sources,
    plan: GrowthPlan,
) -> None:
    """No weight depends on the number of entities."""
    encoder.attention.load_state_dict(old.attention.state_dict())
    if encoder.own and old.own:
        graft_linear(encoder.own, old.own, others)
    for embedding, index in zip(encoder.embeddings, indices):
        if (match := plan.sensors.get(index)) and match.old in old_indices:
            before = old.embeddings[old_indices.index(match.old)]
            values = Sources.of(match.values, before.weight.shape[1] - before.agent_size)
            inputs = Sources.padded(before.agent_size, embedding.agent_size).then(values)
            graft(embedding.weight, embedding.bias, before.weight, before.bias, torch.arange(ENTITY_WIDTH), inputs)


def _grow_goal_layer(layer: GoalLayer, old: GoalLayer, inputs: Sources, goals: Sources, normed: bool) -> Sources:
    """Its weights are linear in the generator's, so each of the generator's columns grows like a dense layer."""
    grow_stack(layer.stack, old.stack, range(2), goals)
    rows = widened(old.outputs, layer.outputs, normed)
    known = inputs.origin != NEW
    kept = int((rows.origin != NEW).sum())
    for own, before in zip(layer.generator.parameters(), old.generator.parameters()):
        generated = own.view(layer.inputs, layer.outputs, -1)
        taken = before.view(old.inputs, old.outputs, -1)
        generated[:, :kept] = 0
        generated[known, :kept] = taken[inputs.origin[known]][:, rows.origin[:kept]]
        generated *= inputs.scale[:, None, None].float()
    layer.bias[:kept] = old.bias[rows.origin[:kept]]
    return rows


def _without_goals(layer: nn.Linear, old: GoalLayer, inputs: Sources, normed: bool) -> Sources:
    """The weights that a goal of zeros gave."""
    nothing = torch.zeros(1, old.stack.pairs()[0][0].in_features)
    weight = old.generator(layer_norm(old.stack(nothing))).view(old.inputs, old.outputs).T
    rows = widened(old.outputs, layer.out_features, normed)
    graft(layer.weight, layer.bias, weight, old.bias, rows.origin, inputs)
    return rows
