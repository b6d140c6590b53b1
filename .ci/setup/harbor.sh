# Harbor, whose validator judges exported trajectories. It needs Python 3.12, which Debian 12 lacks.
harbor_home=$(.venv/bin/python -c 'from proctor.core.resources import cache_folder; print(cache_folder())')/harbor-0.26.0
if [ -z "${PROCTOR_HARBOR_PYTHON:-}" ] && [ ! -e "$harbor_home/installed" ]; then
    rm -rf "$harbor_home"
    harbor_base=
    for candidate in python3.12 python3.13 "${PYENV_ROOT:-$HOME/.pyenv}"/versions/3.1[23].*/bin/python; do
        if "$candidate" -c 'import ensurepip' 2>/dev/null; then harbor_base=$candidate; break; fi
    done
    if [ -n "$harbor_base" ]; then
        "$harbor_base" -m venv "$harbor_home"
    else
        micromamba create -q -y -p "$harbor_home" -c conda-forge python=3.12 pip
    fi
    "$harbor_home/bin/python" -m pip install -q --no-compile harbor==0.26.0
    touch "$harbor_home/installed"
fi
export PROCTOR_HARBOR_PYTHON=${PROCTOR_HARBOR_PYTHON:-$harbor_home/bin/python}
