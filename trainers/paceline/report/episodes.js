// Steps through the episodes that episodes.py wrote. Each part is built once, and returns a function that shows a frame.
(() => {
  const FRAME_MILLISECONDS = 100;
  const PLOTTED_ACTIONS = 4;
  const PLOT = { width: 600, height: 44 };
  const FAN = { radius: 100, degrees: 170 };

  function add(parent, tag, className, text) {
    const element = parent.appendChild(document.createElement(tag));
    if (className) element.className = className;
    if (text !== undefined) element.textContent = text;
    return element;
  }

  function draw(parent, tag, attributes = {}) {
    return set(parent.appendChild(document.createElementNS("http://www.w3.org/2000/svg", tag)), attributes);
  }

  function set(element, attributes) {
    for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
    return element;
  }

  function panel(parent, title, className = "") {
    const box = add(parent, "div", `panel ${className}`);
    add(box, "h4", "", title);
    return box;
  }

  function plot(parent, title, values, steps, seek, range = [0, 0]) {
    const row = add(parent, "div", "plot");
    const caption = add(row, "p");
    add(caption, "span", "", title);
    const low = Math.min(range[0], ...values);
    const high = Math.max(range[1], ...values);
    add(caption, "small", "", `${low} to ${high}`);
    const reading = add(caption, "b");
    const x = (frame) => (steps[frame] / steps.at(-1)) * PLOT.width;
    const y = (value) => 3 + (high > low ? (high - value) / (high - low) : 0.5) * (PLOT.height - 6);
    const svg = draw(row, "svg", { viewBox: `0 0 ${PLOT.width} ${PLOT.height}`, preserveAspectRatio: "none" });
    draw(svg, "path", { class: "zero", d: `M0 ${y(0)}H${PLOT.width}` });
    draw(svg, "path", { class: "line", d: `M${values.map((value, frame) => `${x(frame)},${y(value)}`).join(" ")}h0.1` });
    const cursor = draw(svg, "path", { class: "cursor" });
    svg.onpointerdown = svg.onpointermove = (event) => {
      if (!event.buttons) return;
      const box = svg.getBoundingClientRect();
      const wanted = ((event.clientX - box.left) / box.width) * steps.at(-1);
      const gaps = steps.map((step) => Math.abs(step - wanted));
      seek(gaps.indexOf(Math.min(...gaps)));
    };
    return (frame) => {
      reading.textContent = values[frame] ?? "–";
      set(cursor, { d: `M${x(frame)} 0V${PLOT.height}` });
    };
  }

  function numbers(box, frames) {
    const list = add(box, "div", "numbers");
    const cells = frames[0].map((_, index) => {
      const cell = add(list, "span");
      add(cell, "small", "", index);
      return add(cell, "b");
    });
    return (frame) => cells.forEach((cell, index) => (cell.textContent = frames[frame]?.[index] ?? "–"));
  }

  function choices(box, branch, index) {
    const row = add(box, "p", "choices");
    add(row, "small", "", `Branch ${index}`);
    if (!branch.allowed) {
      const chip = add(row, "span", "taken");
      return (frame) => (chip.textContent = branch.taken[frame] ?? "–");
    }
    const chips = Array.from({ length: branch.size }, (_, choice) => add(row, "span", "", choice));
    return (frame) =>
      chips.forEach((chip, choice) => {
        chip.classList.toggle("taken", branch.taken[frame] === choice);
        chip.classList.toggle("masked", branch.allowed[frame]?.[choice] === 0);
      });
  }

  function rays(box, sensor) {
    const count = sensor.frames[0].length;
    const edge = FAN.radius + 6;
    const svg = draw(box, "svg", { class: "fan", viewBox: `${-edge} ${-edge} ${2 * edge} ${edge + 6}` });
    draw(svg, "path", { class: "reach", d: `M${-FAN.radius} 0A${FAN.radius} ${FAN.radius} 0 0 1 ${FAN.radius} 0` });
    const beams = sensor.frames[0].map(() => draw(svg, "path"));
    const legend = add(box, "p", "legend");
    const kind = (hit) => (hit === sensor.tags ? "miss" : hit < 0 ? "color9" : `color${hit % 9}`);
    for (const hit of [...new Set(sensor.hits.flat())].sort((a, b) => a - b))
      add(legend, "small", kind(hit), hit === sensor.tags ? "miss" : hit < 0 ? "no tag" : `tag ${hit}`);
    return (frame) =>
      beams.forEach((beam, ray) => {
        const angle = ((90 + (count > 1 ? ray / (count - 1) - 0.5 : 0) * FAN.degrees) * Math.PI) / 180;
        const length = FAN.radius * sensor.frames[frame][ray];
        const d = `M0 0L${length * Math.cos(angle)} ${-length * Math.sin(angle)}`;
        set(beam, { d, class: kind(sensor.hits[frame][ray]) });
      });
  }

  function image(box, sensor) {
    const picture = set(add(box, "img"), { alt: sensor.name });
    return (frame) => (picture.src = sensor.frames[frame]);
  }

  function entities(box, sensor) {
    const table = add(add(box, "div", "entities"), "table");
    return (frame) => {
      table.replaceChildren();
      for (const entity of sensor.frames[frame]) {
        const row = add(table, "tr");
        for (const value of entity) add(row, "td", "", value);
      }
    };
  }

  function trail(box, map) {
    const svg = draw(box, "svg", { viewBox: `0 0 ${map.view.join(" ")}`, class: "color0" });
    svg.innerHTML = map.ground;
    draw(svg, "path", { class: "trail whole", d: `M${map.path.join(" ")}` });
    const marker = draw(svg, "circle", { r: 5, class: "color1" });
    return (frame) => set(marker, { cx: map.path[frame][0], cy: map.path[frame][1] });
  }

  const SENSORS = { rays, image, entities, vector: (box, sensor) => numbers(box, sensor.frames) };

  async function download(key, packed) {
    const bytes = Uint8Array.from(atob(packed), (letter) => letter.charCodeAt(0));
    const file = await new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).blob();
    set(document.createElement("a"), { href: URL.createObjectURL(file), download: `${key}.demo` }).click();
  }

  function parts(stage, episode, seek) {
    const columns = add(stage, "div", "columns");
    const plots = add(columns, "div");
    const now = add(columns, "div", "now");
    const { steps, continuous, branches } = episode;
    const shown = episode.series.map(([title, values]) => plot(plots, title, values, steps, seek));
    for (const [index, values] of continuous.slice(0, PLOTTED_ACTIONS).entries())
      shown.push(plot(plots, `Action ${index}`, values, steps, seek, [-1, 1]));
    for (const [index, branch] of branches.slice(0, PLOTTED_ACTIONS).entries())
      shown.push(plot(plots, `Branch ${index}`, branch.taken, steps, seek, [0, branch.size - 1]));
    if (episode.map) shown.push(trail(panel(now, "Place", "map"), episode.map));
    for (const sensor of episode.sensors) shown.push(SENSORS[sensor.kind](panel(now, sensor.name, sensor.kind), sensor));
    if (continuous.length > PLOTTED_ACTIONS) {
      const byFrame = continuous[0].map((_, frame) => continuous.map((values) => values[frame]));
      shown.push(numbers(panel(now, "Actions", "vector"), byFrame));
    }
    if (branches.length) {
      const box = panel(now, "Choices", "vector");
      shown.push(...branches.map((branch, index) => choices(box, branch, index)));
    }
    return shown;
  }

  // Returns a function that stops it playing.
  function player(stage, key, episode) {
    const last = episode.steps.length - 1;
    const gaps = last < episode.steps[last] ? ` The page has room for ${last + 1} steps.` : "";
    stage.replaceChildren();
    const summary = add(stage, "p", "summary", episode.summary + gaps);
    if (episode.demo) add(summary, "button", "save", "Save as .demo").onclick = () => download(key, episode.demo);
    else add(summary, "small", "", episode.demoHint);
    const controls = add(stage, "div", "controls");
    const [back, play, forward] = ["Back", "Play", "Next"].map((text) => add(controls, "button", "", text));
    const slider = set(add(controls, "input"), { type: "range", max: last, "aria-label": "Step" });
    const position = add(controls, "output");
    const shown = parts(stage, episode, seek);
    let timer = null;

    function show(frame) {
      slider.value = frame;
      position.textContent = `Step ${episode.steps[slider.value]}`;
      for (const part of shown) part(slider.valueAsNumber);
    }

    function pause() {
      clearInterval(timer);
      timer = null;
      play.textContent = "Play";
    }

    function seek(frame) {
      pause();
      show(frame);
    }

    back.onclick = () => seek(slider.valueAsNumber - 1);
    forward.onclick = () => seek(slider.valueAsNumber + 1);
    slider.oninput = () => seek(slider.valueAsNumber);
    play.onclick = () => {
      if (timer) return pause();
      if (slider.valueAsNumber === last) show(0);
      play.textContent = "Pause";
      timer = setInterval(() => (slider.valueAsNumber < last ? show(slider.valueAsNumber + 1) : pause()), FRAME_MILLISECONDS);
    };
    show(0);
    return pause;
  }

  for (const viewer of document.querySelectorAll(".viewer")) {
    const tabs = [...viewer.querySelectorAll(".tabs button")];
    const data = viewer.querySelectorAll("script");
    let pause = () => {};
    for (const [index, tab] of tabs.entries()) {
      tab.onclick = () => {
        pause();
        for (const each of tabs) each.setAttribute("aria-pressed", each === tab);
        pause = player(viewer.querySelector(".stage"), tab.dataset.key, JSON.parse(data[index].textContent));
      };
    }
    (tabs.find((tab) => tab.getAttribute("aria-pressed") === "true") ?? tabs[0]).click();
  }

  for (const button of document.querySelectorAll("[data-watch]")) {
    button.onclick = () => {
      const tab = document.querySelector(`.tabs [data-key="${CSS.escape(button.dataset.watch)}"]`);
      tab.click();
      tab.closest("details")?.setAttribute("open", "");
      tab.closest(".viewer").scrollIntoView();
    };
  }
})();
