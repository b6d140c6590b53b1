# Debian's image registry, for the tests of pulling. It is only unpacked, as installing it would start a public service.
registry=${XDG_CACHE_HOME:-$HOME/.cache}/proctor-test-registry
if [ ! -x "$registry/usr/bin/docker-registry" ]; then
    mkdir -p "$registry"
    apt-cache show docker-registry >/dev/null 2>&1 || as_root apt-get update -qq
    (cd "$registry" && apt-get download -qq docker-registry && dpkg -x docker-registry_*.deb .)
fi
export PATH=$PATH:$registry/usr/bin
