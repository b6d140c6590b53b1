// One JSON request per line in, one JSON answer per line out: the formatted text, or null if no parser takes it.
const readline = require("node:readline");
const prettier = require(process.argv[2]);

const style = {
  printWidth: 100,
  tabWidth: 2,
  useTabs: false,
  semi: true,
  singleQuote: true,
  quoteProps: "as-needed",
  trailingComma: "all",
  bracketSpacing: true,
  arrowParens: "always",
  endOfLine: "lf",
  proseWrap: "preserve",
};

async function format({ parsers, text }) {
  for (const parser of parsers) {
    try {
      return await prettier.format(text, { ...style, parser });
    } catch {
      continue;
    }
  }
  return null;
}

(async () => {
  // A broken install must end this process, and not pass for a file that does not parse.
  await prettier.format("{}", { parser: "json" });
  for await (const line of readline.createInterface({ input: process.stdin })) {
    process.stdout.write(JSON.stringify(await format(JSON.parse(line))) + "\n");
  }
})();
