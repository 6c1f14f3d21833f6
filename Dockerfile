FROM python:3.12-slim-bookworm

# A virtual screen with software OpenGL for cameras, and the libraries that Unity's Linux player loads.
RUN apt-get update \
    && apt-get install -y --no-install-recommends tini xvfb libgl1 libgl1-mesa-dri \
        libxcursor1 libxi6 libxinerama1 libxrandr2 libxss1 libxxf86vm1 \
    && rm -rf /var/lib/apt/lists/* \
    && install -d -m 1777 /tmp/.X11-unix

# PyPI's torch brings gigabytes of CUDA libraries. For a GPU, build with --build-arg TORCH_INDEX=https://pypi.org/simple
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
RUN pip install --no-cache-dir --index-url "$TORCH_INDEX" torch

COPY . /opt/paceline
RUN pip install --no-cache-dir "/opt/paceline[hub]" \
    && useradd --uid 1000 paceline \
    && install -d -o paceline /project

# Unity writes under HOME, which must also work for whichever user `docker run --user` names.
ENV HOME=/tmp USER=paceline
USER 1000
WORKDIR /project

# Not xvfb-run, which does not pass on the signal of `docker stop`, so the run would end unsaved.
# Xvfb prints its display's number when it is ready, and has its own session so that it outlives Ctrl-C.
ENTRYPOINT ["tini", "--", "sh", "-c", "export DISPLAY=:$(setsid -f Xvfb -displayfd 1 -screen 0 1280x720x24 -nolisten tcp -noreset | head -n 1); exec \"$@\"", "sh"]
CMD ["mlagents-learn", "--help"]
