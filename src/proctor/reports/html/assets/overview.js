// The front page: the verdict, then the evidence for it.

const MOST_CHECKS = 10;

function verdict() {
  const [remarks, ...findings] = run.findings ?? [];
  return [
    html(
      "section.verdict",
      {},
      html("h2", {}, "Verdict"),
      html("p.lead", {}, run.verdict),
      run.unfinished > 0 && caption(`${count(run.unfinished, "trial")} without a verdict yet, so this may change.`),
      remarks?.blocks.map(block),
    ),
    findings.map((one, place) => frontSection(one, `finding-${place}`)),
  ];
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
    html("a", { href: listAddress({ variant: variant.name }) }, variantName(variant)),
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

// A table of bars. `filter` is the list's filter for these names, and `countsOf` gives a variant's trials by name.
function failures(heading, filter, names, countsOf) {
  const trialsOf = (variant, name) => (Object.hasOwn(countsOf(variant), name) ? countsOf(variant)[name] : 0);
  const most = Math.max(...run.variants.flatMap((variant) => names.map((name) => trialsOf(variant, name))));
  const bar = (variant, name) => {
    const [trials, href] = [trialsOf(variant, name), listAddress({ variant: variant.name, [filter]: name })];
    const length = html("i", { style: { width: `${(trials / most) * 4}em`, background: variant.colour } });
    return trials > 0 && html("a.bar", { href, title: `${variant.name}: ${name}` }, length, trials);
  };
  const rows = names.map((name) => [
    html("a", { href: listAddress({ [filter]: name }) }, breakable(name)),
    ...run.variants.map((variant) => bar(variant, name)),
  ]);
  return html(`div.by-${filter}`, {}, table([heading, ...run.variants.map(variantName)], rows, Infinity));
}

function causes() {
  const drawn = failures("Cause", "cause", run.causes, (variant) => variant.causes);
  return run.causes.length > 0 && section("Why trials failed", "Click a bar to list its trials.", drawn);
}

function failedChecks() {
  const names = run.checks.slice(0, MOST_CHECKS);
  const drawn = failures("Name", "check", names, (variant) => variant.checks);
  const rest =
    run.checks.length > names.length && caption(`The ${names.length} that failed most, of ${run.checks.length}.`);
  const about = "A bar counts the trials that failed the test or check. Click it to list them.";
  return names.length > 0 && section("Tests and checks that failed", about, drawn, rest);
}

function overviewView() {
  if (!run.trials.length) return verdict();
  // Tables with a column for each variant fit side by side only if they are narrow.
  const isNarrow = run.variants.length <= 4 && run.variants.every((variant) => variant.name.length <= 20);
  const [why, which] = [causes(), failedChecks()];
  return [
    verdict(),
    run.effects && effects(),
    html("div.columns", {}, chart(), html("div", {}, standings(), differences())),
    run.sections.map(frontSection),
    scoresOverTime(),
    isNarrow ? html("div.columns", {}, grid(), html("div", {}, why, which)) : [why, which, grid()],
  ];
}
