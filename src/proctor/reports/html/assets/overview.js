// The front page: the verdict, then the evidence for it.

function verdict() {
  return html(
    "section.verdict",
    {},
    html("h2", {}, "Verdict"),
    html("p.lead", {}, run.verdict),
    run.unfinished > 0 && html("p.caption", {}, `${count(run.unfinished, "trial")} still pending, so this may change.`),
  );
}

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

function standings() {
  const rows = run.variants.map((variant) => [
    html("a", { href: elsewhere({ view: "trials", variant: variant.name }) }, variantName(variant)),
    html("strong", {}, variant.rateText),
    variant.intervalText,
    variant.cost.text,
    variant.costPerSolved,
  ]);
  return section(
    "Variants",
    null,
    table(["Variant", "Pass rate", "95% interval", "Cost per trial", "Per solved task"], rows),
  );
}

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
  const title = `p: ${pair.texts[2]} · ${count(pair.won.length + pair.lost.length, "task")} flipped`;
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
  const explained = (effect, place) =>
    fold(`effect-${place}`, false, `p: ${effect.texts[2]}`, html("p", {}, effect.sentence));
  const caption = "Points of pass rate, paired by task and pooled over the other factors, with 95% intervals.";
  const tables = fold("effect-tables", false, "Every effect, with costs and checks", run.effects.blocks.map(block));
  return section("Effects", caption, gaps(run.effects.drawn, explained), tables);
}

function differences() {
  const rows = gaps(run.pairs, flipped);
  const caption = "Points of pass rate, with 95% intervals. Only p is corrected for the number of pairs.";
  const shown = run.effects ? fold("pairs", false, `${count(rows.length, "pair")} of variants`, rows) : rows;
  return rows.length > 0 && section("Paired differences", caption, shown);
}

function causes() {
  const most = Math.max(...run.variants.flatMap((variant) => Object.values(variant.causes)));
  const bar = (variant, cause) => {
    const [trials, href] = [variant.causes[cause], elsewhere({ view: "trials", variant: variant.name, cause })];
    const length = html("i", { style: { width: `${(trials / most) * 4}em`, background: variant.colour } });
    return trials && html("a.bar", { href, title: `${variant.name}: ${cause}` }, length, trials);
  };
  const rows = run.causes.map((cause) => [
    html("a", { href: elsewhere({ view: "trials", cause }) }, cause),
    ...run.variants.map((variant) => bar(variant, cause)),
  ]);
  const drawn = table(["Cause", ...run.variants.map(variantName)], rows, Infinity);
  return rows.length > 0 && section("Why trials failed", "Failed trials by cause. A bar opens its trials.", drawn);
}

function overviewView() {
  return [
    verdict(),
    run.effects && effects(),
    html("div.columns", {}, chart(), html("div", {}, standings(), differences())),
    html(run.variants.length > 4 ? "div" : "div.columns", {}, grid(), causes()),
    scoresOverTime(),
    run.sections.map(({ title, blocks }) => section(title, null, blocks.map(block))),
  ];
}
