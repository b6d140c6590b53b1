// One trial, or two side by side. A side is "a" or "b", as in the address.

const openTrials = () => ["a", "b"].map((side) => [side, run.byId.get(state()[side])]).filter(([, trial]) => trial);

// The task's other trials, each of which can take this side.
function siblings(trial, side) {
  const groups = Map.groupBy(run.byTask.get(trial.task), (other) => other.variant);
  const link = (other) =>
    mark(other, amended({ [side]: other.id, at: null }), {
      id: `${side}-${other.part}`,
      "aria-current": other === trial && "true",
    });
  return html(
    "div.siblings",
    {},
    [...groups].map(([{ name }, trials]) => html("span", {}, name, " ", trials.map(link))),
  );
}

function grade({ name, passed, summary, caveats, checks, output: text }) {
  return html(
    "div.grade",
    {},
    html("p", {}, badge(passed === null ? "unknown" : passed ? "passed" : "failed"), ` ${name}: ${summary}`),
    caveats.map((caveat) => html("p.note", {}, caveat)),
    checks.length > 0 && table(["Result", "Check", "Detail"], checks, 3),
    text && output(text),
  );
}

const facts = (attempt) => [terms(attempt.facts), attempt.caveats.map((caveat) => html("p.note", {}, caveat))];

function changes({ patches, idle }) {
  if (!patches.length) return html("p.empty", {}, idle ? "No file was changed." : "No changes are stored.");
  return patches.map(([name, text]) => [patches.length > 1 && html("p.caption", {}, name), diff(text)]);
}

const logs = (attempt, id) =>
  attempt.logs.map(([name, text], place) =>
    fold(`${id}-log-${place}`, !attempt.entries.length, name, html("pre", {}, text)),
  );

const transcriptOf = ({ damage, entries }, id) => (damage ? html("p.note", {}, damage) : transcript(entries, id));

function earlier(attempt, side) {
  const id = `${side}${attempt.number}`;
  const error = attempt.error && html("p.note", {}, attempt.error);
  return fold(
    id,
    false,
    `Earlier attempt ${attempt.number}`,
    error,
    facts(attempt),
    transcriptOf(attempt, id),
    logs(attempt, id),
  );
}

// Always three rows, so that those of two trials line up.
function pane([side, trial]) {
  const data = part(trial.part);
  const head = [
    html(
      "h2",
      {},
      variantName(trial.variant),
      html("span.caption", {}, `repeat ${trial.repeat}`),
      badge(trial.status),
      trial.cause,
    ),
    side === "b" && trial.task !== run.byId.get(state().a)?.task && html("p.note", {}, `Another task: ${trial.task}`),
    siblings(trial, side),
  ];
  const row = (...children) => html("div", {}, children);
  const last = data?.attempts.at(-1);
  if (!last) {
    const why = data ? "This trial has not started." : "This trial did not fit into the file. `proctor view` shows it.";
    return html("article", {}, row(head, html("p.empty", {}, why)));
  }
  const id = `${side}${last.number}`;
  return html(
    "article",
    {},
    row(head, data.error && html("p.note", {}, data.error), facts(last)),
    row(
      html("h3", {}, "Grading"),
      data.grades.length ? data.grades.map(grade) : html("p.empty", {}, "Not graded."),
      html("h3", {}, "The agent's changes"),
      changes(last),
    ),
    row(
      html("h3", {}, "Transcript"),
      !last.entries.length &&
        fold(`${side}-prompt`, true, "The start of the prompt", html("div.prose", {}, data.prompt)),
      transcriptOf(last, id),
      logs(last, id),
      data.attempts.slice(0, -1).map((attempt) => earlier(attempt, side)),
    ),
  );
}

function trialTools(trial) {
  const listed = filteredTrials();
  const place = listed.indexOf(trial);
  const step = (id, other, text) =>
    other && html("a.button", { id, href: amended({ a: other.id, b: null, at: null }) }, text);
  const others = run.byTask.get(trial.task).filter((other) => other !== trial);
  const unlike = others.filter((other) => other.status !== trial.status);
  const partner = [...unlike, ...others].find((other) => other.variant !== trial.variant) ?? others[0];
  const comparing = run.byId.has(state().b);
  const compare = { id: "compare", href: amended({ b: comparing ? null : partner?.id }) };
  return [
    (comparing || partner) && html("a.button", compare, comparing ? "Show one" : "Side by side"),
    step("previous", listed[place - 1], "← Previous"),
    step("next", listed[place + 1], "Next →"),
    html("a.button", { id: "back", href: amended({ view: "trials", a: null, b: null, at: null }) }, "List"),
  ];
}

function trialView() {
  const [trial, sides] = [run.byId.get(state().a), openTrials()];
  if (!trial) return html("p.empty", {}, "This run has no such trial.");
  return [
    html("div.filters", {}, html("h2.task", {}, trial.task), trialTools(trial)),
    html(sides.length > 1 ? "div.panes.two" : "div.panes", {}, sides.map(pane)),
  ];
}
