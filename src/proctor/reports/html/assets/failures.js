// Failed trials as bars, by cause and by the name of a test or check.

const MOST_CHECKS = 10;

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
