// Score over time: a plot for each scored task, with a line for each trial's best so far and a dot for each submission.

const MOST_PLOTS = 120;
const signed = (score) => `${score > 0 ? "+" : ""}${Number(score.toPrecision(4))}`;
const trialOf = ({ task, variant, repeat }) => run.byId.get(trialId(task, run.variants[variant].name, repeat));
const SCORE_KEY =
  "A dot is a submission, and a cross an evaluation that failed. A line is the best score so far, dashed if the " +
  "judge voided it. Time is on the agent's clock, and 0 is the published result.";

// One trial's line and marks. `x` and `y` place a time and a score, and failed evaluations stand at `floor`.
function scoreLine(series, x, y, floor) {
  const { name, colour } = run.variants[series.variant];
  const who = `${name}, repeat ${series.repeat}`;
  const scored = [...series.aggregates.keys()].filter((n) => series.aggregates[n] != null);
  const step = (n, place) => `${place ? `H${x(series.seconds[n])}V` : `M${x(series.seconds[n])} `}`;
  const steps = scored.map((n, place) => `${step(n, place)}${y(series.best_so_far[n])}`);
  const best =
    scored.length > 0 && svg("title", {}, `${who}: best ${signed(series.best_so_far.at(-1))}, ${series.state}`);
  const marks = series.aggregates.map((score, n) => {
    const tip = svg("title", {}, `${who}, submission ${n + 1}: ${score == null ? "evaluation failed" : signed(score)}`);
    const at = x(series.seconds[n]);
    if (score == null) return svg("path", { class: "cross", d: `M${at - 4} ${floor - 4}l8 8m0 -8l-8 8` }, tip);
    return svg("circle", { cx: at, cy: y(score), r: 4 }, tip);
  });
  const line = best && svg("path", { class: "best", d: `${steps.join("")}H${x(series.ended)}` }, best);
  const href = viewName() === "trial" ? null : trialAddress(trialOf(series));
  return svg("a", { class: `point ${series.state}`, href }, svg("g", { style: { color: colour } }, line, marks));
}

function scorePlot(trials) {
  if (!trials.some((trial) => trial.aggregates.length)) return nothing("Nothing was submitted.");
  const [left, right, top, bottom] = [66, 344, 12, 172];
  const longest = Math.max(...trials.map((trial) => trial.ended), 1);
  const [unit, size] = longest > 7200 ? ["h", 3600] : longest > 180 ? ["m", 60] : ["s", 1];
  const ticks = ticksTo(longest / size, 4);
  const scores = trials.flatMap((trial) => trial.aggregates).filter((score) => score != null);
  // A score has no floor, and one very low score would flatten all the others.
  const least = Math.max(
    scores.reduce((low, score) => Math.min(low, score), -0.1),
    -2,
  );
  const greatest = scores.reduce((high, score) => Math.max(high, score), 0.2);
  const x = (seconds) => left + (seconds / size / ticks.at(-1)) * (right - left);
  const y = (score) => bottom - ((Math.max(score, least) - least) / (greatest - least)) * (bottom - top);
  const marks = [0, ...[least, greatest].filter((score) => Math.abs(y(score) - y(0)) > 12)];
  const levels = marks.map((score) => [
    svg("path", { class: score ? "rule" : "rule published", d: `M${left} ${y(score)}H${right}` }),
    svg("text", { x: left - 8, y: y(score) + 4, "text-anchor": "end" }, `${score === -2 ? "≤" : ""}${signed(score)}`),
  ]);
  const scale = ticks.map((tick) =>
    svg("text", { x: x(tick * size), y: bottom + 36, "text-anchor": "middle" }, `${tick}${unit}`),
  );
  const lines = trials.map((series) => scoreLine(series, x, y, bottom + 14));
  const frame = { class: "chart", viewBox: "0 0 360 214", "aria-label": `Score over time on ${trials[0].task}` };
  return svg("svg", frame, levels, scale, lines);
}

function scoresOverTime() {
  const tasks = [...Map.groupBy(run.series, (series) => series.task)];
  const figure = ([task, trials]) => html("figure", {}, html("figcaption", {}, task), scorePlot(trials));
  return (
    tasks.length > 0 &&
    section(
      "Score over time",
      SCORE_KEY + (tasks.length > MOST_PLOTS ? ` These are the first ${MOST_PLOTS} tasks.` : ""),
      html("p.legend", {}, run.variants.map(variantName)),
      html("div.plots", {}, tasks.slice(0, MOST_PLOTS).map(figure)),
    )
  );
}

function scoresOfTrial(trial) {
  const series = run.series.find((one) => trialOf(one) === trial);
  return series && [html("h3", {}, "Score over time"), caption(SCORE_KEY), html("div.plots", {}, scorePlot([series]))];
}
