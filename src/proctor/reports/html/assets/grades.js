// What each grader found in a trial.

const MOST_PASSED_CHECKS = 5;

// Tests, rules or assertions by name. Many that passed are folded, with no count, as a grader may store only some.
function checkTables(checks, id) {
  const draw = (some) => {
    const rows = some.map(([status, name, detail]) => [badge(status), breakable(name), detail]);
    return rows.length > 0 && table(["Result", "Name", "Detail"], rows, 3);
  };
  const passed = checks.filter(([status]) => status === "passed");
  if (passed.length <= MOST_PASSED_CHECKS) return draw(checks);
  const others = checks.filter(([status]) => status !== "passed");
  return [draw(others), fold(id, false, "Those that passed", draw(passed))];
}

// The run's notes stand above every view, and need no repeating.
const ownCaveats = (caveats) => caveats.filter((text) => !run.notes.includes(text)).map((text) => warning(text));

function grade({ name, passed, summary, caveats, checks, output: text }, id) {
  const legend = "Lines with − were expected, and lines with + are what the agent left.";
  const shown = [text.startsWith("--- expected/") && caption(legend), output(text)];
  return html(
    "div.grade",
    {},
    html("p", {}, badge(passed === null ? "unknown" : passed ? "passed" : "failed"), ` ${name}: ${summary}`),
    ownCaveats(caveats),
    checkTables(checks, `${id}-passed`),
    // The output of a pass can mislead, as it may list failures of tests that decide nothing.
    text && (passed ? fold(`${id}-output`, false, "Output", shown) : shown),
  );
}
