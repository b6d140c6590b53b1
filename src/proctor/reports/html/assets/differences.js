// Paired differences between variants, and the effects of factors. Each has its leader first.

// An interval on a line from `least` to `greatest`, with a dot at the estimate.
function range(value, [low, high], least, greatest, color) {
  const at = (figure) => (figure - least) / (greatest - least);
  return html(
    "span.range",
    { style: { color } },
    least < 0 && html("i.zero", { style: { left: percent(at(0)) } }),
    html("i.span", { style: { left: percent(at(low)), width: percent(at(high) - at(low)) } }),
    html("i.dot", { style: { left: percent(at(value)) } }),
  );
}

const finding = ({ a, decided, texts: [, , p] }) => `${decided ? `${a} is better` : "No clear difference"} · p: ${p}`;

function flipped(pair, place) {
  const side = ([tasks, winner, loser]) => {
    const links = tasks.slice(0, PAGE_SIZE).map((task) => html("a", { href: contrast(task, winner, loser) }, task));
    const more = tasks.length > PAGE_SIZE && `and ${tasks.length - PAGE_SIZE} more`;
    return tasks.length > 0 && html("p.flipped", {}, `${winner} did better on`, links, more);
  };
  const sides = [
    [pair.won, pair.a, pair.b],
    [pair.lost, pair.b, pair.a],
  ];
  const title = `${finding(pair)} · they differ on ${count(pair.won.length + pair.lost.length, "task")}`;
  return fold(`pair-${place}`, false, title, html("p", {}, pair.sentence), sides.map(side));
}

// A line for each pair, all on one scale, with whatever `below` gives under it.
function gaps(pairs, below) {
  const reach = Math.max(0.05, ...pairs.flatMap((pair) => pair.interval ?? []).map(Math.abs)) * 1.05;
  return pairs.map((pair, place) =>
    html(
      "div.pair",
      {},
      html("span", {}, `${pair.a} − ${pair.b}`),
      pair.interval &&
        range(pair.difference, pair.interval, -reach, reach, `var(--${pair.decided ? "accent" : "soft"})`),
      html("span.figure", {}, html("strong", {}, pair.texts[0]), ` (${pair.texts[1]})`),
      below(pair, place),
    ),
  );
}

function effects() {
  const explained = (effect, place) => fold(`effect-${place}`, false, finding(effect), html("p", {}, effect.sentence));
  const about = "Points of pass rate, paired by task and pooled over the other factors, with 95% intervals.";
  const tables = fold("effect-tables", false, "Every effect, with costs and checks", run.effects.blocks.map(block));
  return section("Effect of each factor", about, gaps(run.effects.drawn, explained), tables);
}

function differences() {
  const rows = gaps(run.pairs, flipped);
  const corrected = rows.length > 1 ? " Only p is corrected for the number of pairs." : "";
  const about = `Points of pass rate, with 95% intervals.${corrected}`;
  const shown = run.effects ? fold("pairs", false, `${count(rows.length, "pair")} of variants`, rows) : rows;
  return rows.length > 0 && section("Paired differences", about, shown);
}
