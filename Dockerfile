# One image for every service but PostgreSQL: Ray needs the same Python and Ray on each node, to the patch version.
FROM python:3.12.11-slim-bookworm

# For KubeRay's health probes.
RUN apt-get update && apt-get install -y --no-install-recommends wget && rm -rf /var/lib/apt/lists/*

WORKDIR /src
COPY requirements.txt ./
RUN pip install --no-cache-dir -r requirements.txt

# The GPU worker's image adds CuPy, with CUDA's libraries, here.
ARG EXTRA_PACKAGES=""
RUN if [ -n "$EXTRA_PACKAGES" ]; then pip install --no-cache-dir -c requirements.txt $EXTRA_PACKAGES; fi

COPY pyproject.toml README.md ./
COPY bp bp
COPY conf conf
COPY pipelines pipelines
RUN pip install --no-cache-dir --no-deps --no-build-isolation .

# Without ray_bootstrap_config.yaml, a Ray head asks cloud metadata addresses who hosts it.
RUN useradd --create-home --uid 1000 bp \
    && echo '{}' > /home/bp/ray_bootstrap_config.yaml \
    && install -d -o bp -g bp /artifacts /home/bp/.cache
USER bp
WORKDIR /home/bp
