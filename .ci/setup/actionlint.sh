# actionlint checks the Action and the example workflow, and hands their shell lines to shellcheck.
linters=${XDG_CACHE_HOME:-$HOME/.cache}/proctor-test-actionlint
[ -x "$linters/bin/actionlint" ] || micromamba create -q -y -p "$linters" -c conda-forge actionlint shellcheck
mkdir -p "$linters/alone" && ln -sf ../bin/actionlint ../bin/shellcheck "$linters/alone/"
export PATH=$linters/alone:$PATH
