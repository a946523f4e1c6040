# A cluster on one machine. `make .env` first; docs/cluster.md has the rest.
name: bp

x-offline: &offline
  MLFLOW_DISABLE_TELEMETRY: "true"
  MLFLOW_MODEL_CATALOG_URI: ""
  MLFLOW_DISABLE_AGENT_HINT: "1"
  RAY_USAGE_STATS_ENABLED: "0"
  RAY_USAGE_STATS_REPORT_URL: disabled

x-ray: &ray
  <<: *offline
  RAY_AUTH_MODE: token
  RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?run make .env}

# Ray sizes its object store by the host's memory, and puts it on disk if /dev/shm is smaller than that.
x-bound-the-store: &bound-the-store >-
  export RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES=$$(( $$(df --output=size -B1 /dev/shm | tail -1) * 9 / 10 ));
  exec "$$@"

# ray-head builds it for all, since `up --build` would skip a service that is under a profile.
x-image: &image
  image: bp-local
  pull_policy: never
  init: true
  networks: [cluster]

x-worker: &worker
  <<: *image
  entrypoint: [bash, -c, *bound-the-store, bash]
  command: [ray, start, --block, --address=ray-head:6379, "--num-cpus=${BP_WORKER_CPUS:-2}"]
  environment: *ray
  shm_size: ${BP_SHM_SIZE:-4gb}
  volumes: [kernels:/home/bp/.cache]
  restart: unless-stopped
  depends_on:
    ray-head: {condition: service_healthy}
  healthcheck:
    test: [CMD, python, -c, "import psutil; assert 'raylet' in [p.name() for p in psutil.process_iter()]"]
    interval: 10s
    start_period: 60s

services:
  postgres:
    image: postgres:17.6-bookworm
    user: postgres
    environment:
      POSTGRES_USER: mlflow
      POSTGRES_DB: mlflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run make .env}
    volumes: [database:/var/lib/postgresql/data]
    networks: [storage]
    restart: unless-stopped
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=mlflow]
      interval: 5s
      start_period: 60s

  mlflow:
    <<: *image
    command:
      - mlflow
      - server
      - --host=0.0.0.0
      - --port=5000
      - --workers=2
      - --artifacts-destination=/artifacts
      - --allowed-hosts=mlflow:5000,localhost:*,127.0.0.1:*
    environment:
      <<: *offline
      MLFLOW_BACKEND_STORE_URI: postgresql+psycopg2://mlflow:${POSTGRES_PASSWORD:?run make .env}@postgres/mlflow
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
    volumes: [artifacts:/artifacts]
    networks: [cluster, storage, ui]
    ports: ["127.0.0.1:5000:5000"]
    restart: unless-stopped
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      test: [CMD, python, -c, "from urllib.request import urlopen; urlopen('http://127.0.0.1:5000/health')"]
      interval: 5s
      start_period: 120s

  ray-head:
    <<: *image
    build: .
    entrypoint: [bash, -c, *bound-the-store, bash]
    # It has an address on two networks, and must give the others the one that they can reach. It trains nothing.
    command:
      - bash
      - -c
      - >-
        exec ray start --block --head --port=6379 --num-cpus=0 --dashboard-host=0.0.0.0
        --node-ip-address=$$(python -c "import socket; print(socket.gethostbyname('ray-head-inside'))")
    environment:
      <<: *ray
      MLFLOW_TRACKING_URI: http://mlflow:5000  # for `ray job submit`
    shm_size: ${BP_SHM_SIZE:-4gb}
    networks:
      cluster: {aliases: [ray-head-inside]}
      ui: {}
    ports: ["127.0.0.1:8265:8265"]
    restart: unless-stopped
    healthcheck:
      test: [CMD, ray, health-check, --address=ray-head-inside:6379]
      interval: 10s
      start_period: 60s

  ray-worker: *worker

  ray-worker-gpu:
    <<: *worker
    profiles: [gpu]
    image: bp-local-gpu
    build:
      context: .
      args:
        EXTRA_PACKAGES: cupy-cuda12x[ctk]==14.3.0
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu]}

  bp:
    <<: *image
    profiles: [command]  # started by `docker compose run`, not by `up`
    entrypoint: [bash, -c, *bound-the-store, bash, bp]
    user: ${BP_USER:?run make .env}
    working_dir: /project
    environment:
      <<: *ray
      HOME: /tmp
      RAY_ADDRESS: ray-head:6379
      MLFLOW_TRACKING_URI: http://mlflow:5000
    shm_size: ${BP_SHM_SIZE:-4gb}
    volumes: ["${BP_DATA:-./data}:/project"]
    depends_on:  # not on ray-worker, since `run` would scale that back to one
      mlflow: {condition: service_healthy}
      ray-head: {condition: service_healthy}

networks:
  cluster: {internal: true}
  storage: {internal: true}
  ui:  # a port cannot be published from an internal network; this one has no way out either
    driver_opts:
      com.docker.network.bridge.enable_ip_masquerade: "false"

volumes:
  database:
  artifacts:
  kernels:
