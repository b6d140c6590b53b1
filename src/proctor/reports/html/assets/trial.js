// One trial, or two side by side. A side is "a" or "b", as in the address.

const openTrials = () => ["a", "b"].map((side) => [side, run.byId.get(state()[side])]).filter(([, trial]) => trial);

// The trial that next and previous count from. A sibling that the filters leave out does not move it.
function anchor(listed = filteredTrials()) {
  const trial = run.byId.get(state().a);
  return listed.includes(trial) ? trial : (run.byId.get(state().row) ?? trial);
}

// The task's other trials, each of which can take this side.
function siblings(trial, side) {
  const row = anchor().id;
  const link = (other) =>
    mark(other, amended({ [side]: other.id, row, at: null }), {
      id: `${side}-${other.part}`,
      "aria-current": other === trial && "true",
    });
  const groups = [...Map.groupBy(run.byTask.get(trial.task), (other) => other.variant)];
  const drawn = groups.map(([{ name }, trials]) => html("span", {}, name, " ", trials.map(link)));
  return run.byTask.get(trial.task).length > 1 && html("div.siblings", {}, drawn);
}

const facts = (attempt) => [terms(attempt.facts), ownCaveats(attempt.caveats)];
const patches = (files) => files.map(([name, text]) => [files.length > 1 && caption(name), diff(text)]);

function changes(attempt, comparison) {
  const none = nothing(attempt.idle ? "No file was changed." : "No changes are stored.");
  const own = [html("h3", {}, "The agent's changes"), attempt.patches.length ? patches(attempt.patches) : none];
  const real = [html("h3", {}, "The real patch"), patches(attempt.references)];
  const both = () => html("div.patches", {}, html("div", {}, own), html("div.real", {}, real));
  return [attempt.references.length ? both() : own, comparison && html("p.beside", {}, comparison)];
}

// Without a conversation, only the prompt and the logs say what the agent was asked and what it did.
const hasTurns = (attempt) => attempt.entries.some((item) => item.kind === "turn");

const logs = (attempt, id) =>
  attempt.logs.map(([name, text], place) =>
    fold(`${id}-log-${place}`, !hasTurns(attempt), name, html("pre", {}, text)),
  );

const transcriptOf = ({ damage, entries }, id) => (damage ? warning(damage) : transcript(entries, id));

function earlier(attempt, side) {
  const id = `${side}${attempt.number}`;
  const body = [attempt.error && warning(attempt.error), facts(attempt), transcriptOf(attempt, id), logs(attempt, id)];
  return fold(id, false, `Earlier attempt ${attempt.number}`, body);
}

function paneHead(trial, side) {
  const repeat = html("span.caption", {}, `repeat ${trial.repeat}`);
  return [
    html("h2", {}, variantName(trial.variant), repeat, badge(trial.status), handoffBadge(trial), trial.cause),
    side === "b" && trial.task !== run.byId.get(state().a).task && warning(`Another task: ${trial.task}`),
    siblings(trial, side),
  ];
}

// Always four rows, so that those of two trials line up.
function pane([side, trial]) {
  const data = part(trial.part);
  const row = (...children) => html("div", {}, children);
  const last = data?.attempts.at(-1);
  if (!last) {
    const why = data ? "This trial has not started." : "This trial did not fit into the file. `proctor view` shows it.";
    return html("article", {}, row(paneHead(trial, side), nothing(why)));
  }
  const id = `${side}${last.number}`;
  const grades = data.grades.map((one, place) => grade(one, `${side}-grade-${place}`));
  const prompt = fold(`${side}-prompt`, true, "The start of the prompt", html("div.prose", {}, data.prompt));
  return html(
    "article",
    {},
    row(paneHead(trial, side), data.error && warning(data.error), facts(last)),
    row(html("h3", {}, "Grading"), grades.length ? grades : nothing("Not graded."), scoresOfTrial(trial)),
    row(changes(last, data.besideReference)),
    row(
      html("h3", {}, "Transcript"),
      !hasTurns(last) && prompt,
      transcriptOf(last, id),
      logs(last, id),
      data.attempts.slice(0, -1).map((attempt) => earlier(attempt, side)),
    ),
  );
}

// The best trial to set beside this one has the opposite verdict, and another variant.
function partnerOf(trial) {
  const opposite = trial.status === "passed" ? "failed" : "passed";
  const worth = (other) => 2 * (other.variant !== trial.variant) + (other.status === opposite);
  const others = run.byTask.get(trial.task).filter((other) => other !== trial);
  return others.sort((one, other) => worth(other) - worth(one))[0];
}

function trialTools(trial) {
  const listed = filteredTrials();
  const { order } = anchor(listed);
  const button = (id, text, changes) => html("a.button", { id, href: amended({ at: null, ...changes }) }, text);
  const step = (id, text, other) => other && button(id, text, { a: other.id, b: null, row: null });
  const [previous, next] = [listed.findLast((t) => t.order < order), listed.find((t) => t.order > order)];
  const [comparing, partner] = [run.byId.has(state().b), partnerOf(trial)];
  const entries = openTrials().flatMap(([, open]) => part(open.part)?.attempts.at(-1)?.entries ?? []);
  const failures = entries.filter((item) => item.failed).length;
  return [
    failures > 0 && html("button", { id: "failure", onclick: toNextFailure }, `Next failed call (${failures})`),
    comparing
      ? button("compare", "Show one", { b: null })
      : partner && button("compare", "Side by side", { b: partner.id }),
    step("previous", "← Previous", previous),
    step("next", "Next →", next),
    button("back", "Close", { view: state().from ?? "trials", from: null, a: null, b: null, row: null }),
  ];
}

function trialView() {
  const [trial, sides] = [run.byId.get(state().a), openTrials()];
  if (!trial) return nothing("This run has no such trial.");
  return [
    html("div.filters.toolbar", {}, html("h2.task", {}, trial.task), trialTools(trial)),
    html(sides.length > 1 ? "div.panes.two" : "div.panes", {}, sides.map(pane)),
  ];
}
