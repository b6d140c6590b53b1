# The folder keeps the engine's images between runs.
engine=/var/tmp/proctor-test-engine
as_root .ci/engine start "$engine"
stops+=("as_root .ci/engine stop $engine")
export DOCKER_HOST=unix://$engine/docker.sock

# Debian 12 has only Compose 1.
if ! docker compose version >/dev/null 2>&1; then
    compose=${XDG_CACHE_HOME:-$HOME/.cache}/proctor-test-compose
    [ -x "$compose/bin/docker-compose" ] || micromamba create -q -y -p "$compose" -c conda-forge docker-compose
    mkdir -p "$compose/alone" && ln -sf ../bin/docker-compose "$compose/alone/"
    export PATH=$compose/alone:$PATH
fi
