// Score over time: a plot for each scored task, with a line for each trial's best so far and a dot for each submission.

const MOST_PLOTS = 120;
const signed = (score) => `${score > 0 ? "+" : ""}${Number(score.toPrecision(3))}`;

function scorePlot(trials) {
  const [left, right, top, bottom] = [62, 344, 12, 172];
  const longest = Math.max(...trials.map((trial) => trial.ended), 1);
  const [unit, size] = longest > 7200 ? ["h", 3600] : longest > 180 ? ["m", 60] : ["s", 1];
  const ticks = ticksTo(longest / size, 4);
  const scores = trials.flatMap((trial) => trial.aggregates).filter((score) => score != null);
  // A score has no floor, and one very low score would flatten all the others.
  const least = Math.max(scores.reduce((low, score) => Math.min(low, score), -0.1), -2);
  const greatest = scores.reduce((high, score) => Math.max(high, score), 0.2);
  const x = (seconds) => left + (seconds / size / ticks.at(-1)) * (right - left);
  const y = (score) => bottom - ((Math.max(score, least) - least) / (greatest - least)) * (bottom - top);
  const marks = [0, ...[least, greatest].filter((score) => Math.abs(y(score) - y(0)) > 12)];
  const levels = marks.map((score) => [
    svg("path", { class: score ? "rule" : "rule published", d: `M${left} ${y(score)}H${right}` }),
    svg("text", { x: left - 8, y: y(score) + 4, "text-anchor": "end" }, `${score === -2 ? "≤" : ""}${signed(score)}`),
  ]);
  const scale = ticks.map((tick) =>
    svg("text", { x: x(tick * size), y: bottom + 20, "text-anchor": "middle" }, `${tick}${unit}`),
  );
  const lines = trials.map((trial) => {
    const { name, colour } = run.variants[trial.variant];
    const scored = trial.seconds.map((at, n) => [x(at), n]).filter(([, n]) => trial.aggregates[n] != null);
    const steps = scored.map(([at, n], place) => `${place ? `H${at}V` : `M${at} `}${y(trial.best_so_far[n])}`);
    const best = scored.length ? signed(trial.best_so_far.at(-1)) : "none";
    return svg(
      "a",
      { class: `point ${trial.state}`, href: elsewhere({ view: "trials", task: trial.task, variant: name }) },
      svg("title", {}, `${name}, repeat ${trial.repeat}: best ${best}, ${trial.state}`),
      svg(
        "g",
        { style: { color: colour } },
        scored.length > 0 && svg("path", { d: `${steps.join("")}H${x(trial.ended)}` }),
        scored.map(([at, n]) => svg("circle", { cx: at, cy: y(trial.aggregates[n]), r: 4 })),
      ),
    );
  });
  const frame = { class: "chart", viewBox: "0 0 360 200", "aria-label": `Score over time on ${trials[0].task}` };
  return html("figure", {}, html("figcaption", {}, trials[0].task), svg("svg", frame, levels, scale, lines));
}

function scoresOverTime() {
  const tasks = [...Map.groupBy(run.series, (trial) => trial.task).values()];
  const caption =
    "On the agent's clock. A dot is a submission, and a line the best so far, dashed if the judge voided it. " +
    "0 is the published result.";
  return (
    tasks.length > 0 &&
    section(
      "Score over time",
      caption + (tasks.length > MOST_PLOTS ? ` These are the first ${MOST_PLOTS} tasks.` : ""),
      html("p.legend", {}, run.variants.map(variantName)),
      html("div.plots", {}, tasks.slice(0, MOST_PLOTS).map(scorePlot)),
    )
  );
}
