// Shortens the long names of a sweep to the parts that tell them apart.

const SHORT_NAME = 24;
// A word, or a number such as 1e-4, with the separators in front of it.
const PART = /[-_/\s,=+]*(?:[^-_/\s,=+]*\de-\d+|[^-_/\s,=+]+|$)/gi;
const SEPARATORS = /^[-_/\s,=+]+/;

/** A map from each name to its label: `llama-8b-sft-lr_1e-4-seed_3` may become `llama…seed_3`. */
export function distinctLabels(names) {
  const split = [...new Set(names)].map((name) => name.match(PART).filter(Boolean));
  const families = groupBy(split, (parts) => `${parts.length} ${parts[0]}`);
  const labels = [...families.values()].flatMap((family) =>
    family.map((parts) => [parts.join(""), shortened(parts, family)]),
  );
  const uses = groupBy(labels, ([, label]) => label);
  return new Map(labels.map(([name, label]) => [name, uses.get(label).length > 1 ? name : label]));
}

function shortened(parts, family) {
  const name = parts.join("");
  if (family.length < 2 || name.length <= SHORT_NAME) return name;
  const differs = (index) => family.some((other) => other[index] !== parts[index]);
  // A bare value means little without the word before it.
  const namesValue = (index) => differs(index + 1) && /^(?:=|[\W_]*\d)/.test(parts[index + 1]);
  const baseName = Math.max(
    0,
    parts.findLastIndex((part) => part.includes("/")),
  );
  const isKept = (index) => index === baseName || differs(index) || namesValue(index);
  const shown = parts.map((part, index) => {
    const followsKept = index === 0 || isKept(index - 1);
    if (isKept(index)) return followsKept ? part : part.replace(SEPARATORS, "");
    return followsKept ? "…" : "";
  });
  return shown.join("");
}

export function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}
