name: Proctor gate
description: Run a suite of agent tasks in a sandbox, and fail the job if required tasks fail or regress.

inputs:
  suite:
    description: A suite or an experiment file.
    required: true
  agent:
    description: >-
      The agent to run, as NAME or NAME@VERSION. A CLI is installed, by default in the version that Proctor pins.
      Empty leaves the choice to the suite, and installs nothing.
    default: claude-code
  model:
    description: The model, as provider/name. Give its key in the step's env.
  baseline:
    description: The folder of an earlier run to compare with.
  force:
    description: Whether to run even if no watched path changed.
    default: "false"
  arguments:
    description: Further arguments of `proctor ci`, one on each line, such as --repeats=5.
  out:
    description: The folder for the run, summary.json and junit.xml.
    default: proctor-results
  artifact:
    description: The name under which the results are uploaded. Each job of a matrix needs its own.
    default: proctor-results
  retention-days:
    description: How long the results are kept.
    default: "30"

outputs:
  status:
    description: pass, fail or skip.
    value: ${{ steps.gate.outputs.status }}

runs:
  using: composite
  steps:
    - name: Set up the sandbox
      shell: bash
      run: |
        sudo apt-get update -qq
        sudo apt-get install -qq --no-install-recommends bubblewrap python3-venv
        # Since 23.10, Ubuntu lets only programs with an AppArmor profile use user namespaces.
        if [ -e /proc/sys/kernel/apparmor_restrict_unprivileged_userns ]; then
          sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
        fi

    - name: Install Proctor and the agent
      shell: bash
      env:
        AGENT: ${{ inputs.agent }}
      run: |
        # Away from the checkout, so that no module or npm setting of a pull request is picked up.
        cd "$RUNNER_TEMP"
        python3 -m venv proctor
        proctor/bin/pip install -q -c "$GITHUB_ACTION_PATH/constraints.txt" "$GITHUB_ACTION_PATH"
        case "$AGENT" in
          "" | builtin | command | oracle | noop) ;;
          *) proctor/bin/proctor agents install -- "$AGENT" ;;
        esac

    - name: Run the gate
      id: gate
      shell: bash
      env:
        SUITE: ${{ inputs.suite }}
        AGENT: ${{ inputs.agent }}
        MODEL: ${{ inputs.model }}
        BASELINE: ${{ inputs.baseline }}
        FORCE: ${{ inputs.force }}
        ARGUMENTS: ${{ inputs.arguments }}
        OUT: ${{ inputs.out }}
      run: |
        flags=("--out=$OUT")
        if [ -n "$AGENT" ]; then flags+=("--agent=${AGENT%%@*}"); fi
        if [[ $AGENT == *@* ]]; then flags+=("--set=agent_version='${AGENT#*@}'"); fi
        if [ -n "$MODEL" ]; then flags+=("--model=$MODEL"); fi
        if [ -n "$BASELINE" ]; then flags+=("--baseline=$BASELINE"); fi
        if [ "$FORCE" = true ]; then flags+=(--force); fi
        while read -r line; do
          if [ -n "$line" ]; then flags+=("$line"); fi
        done <<< "$ARGUMENTS"

        code=0 status=fail
        "$RUNNER_TEMP/proctor/bin/proctor" ci "${flags[@]}" -- "$SUITE" || code=$?
        if [ "$code" = 0 ]; then
          status=$(python3 -I -c 'import json, sys; print(json.load(sys.stdin.buffer)["status"])' < "$OUT/summary.json")
        fi
        echo "status=$status" >> "$GITHUB_OUTPUT"
        exit "$code"

    - name: Upload the results
      if: always()
      uses: actions/upload-artifact@v6
      with:
        name: ${{ inputs.artifact }}
        path: ${{ inputs.out }}
        retention-days: ${{ inputs.retention-days }}
        if-no-files-found: ignore
        overwrite: true
