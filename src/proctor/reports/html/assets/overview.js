// The front page: the verdict, then the evidence for it.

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
