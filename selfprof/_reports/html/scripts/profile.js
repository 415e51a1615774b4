// The payload, unpacked. payload.py and tables.py describe it.

const FIRST_KEYS = ["endpoint", "thread", "state"];
const MAX_LABEL_KEYS = 40;

function fromBase64(text) {
  if (Uint8Array.fromBase64) return Uint8Array.fromBase64(text); // many times faster
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  for (let index = 0; index < bytes.length; index++) bytes[index] = binary.charCodeAt(index);
  return bytes;
}

async function unpack(text, ArrayType) {
  const stream = new Response(fromBase64(text)).body.pipeThrough(
    new DecompressionStream("deflate"),
  );
  return new ArrayType(await new Response(stream).arrayBuffer());
}

async function loadProfile() {
  const profile = JSON.parse(byId("payload").textContent);
  const replace = async (owner, key, ArrayType) => {
    if (owner) owner[key] = await unpack(owner[key], ArrayType);
  };
  const levels = Object.values(profile.levels);
  const Rests = profile.restsAreNarrow ? Uint16Array : Uint32Array;
  await Promise.all([
    ...["frames", "sampleLabels"].map((key) => replace(profile, key, Uint32Array)),
    ...["sampleStacks", "lengths", "shared"].flatMap((key) =>
      levels.map((level) => replace(level, key, Uint32Array)),
    ),
    ...levels.map((level) => replace(level, "rests", Rests)),
    ...[...profile.measures, ...profile.splits].map((it) => replace(it, "values", Float64Array)),
    ...profile.splits.map((it) => replace(it, "parts", Uint32Array)),
    replace(profile.requests, "labels", Uint32Array),
    ...["numbers", "times"].map((key) => replace(profile.requests, key, Float64Array)),
    replace(profile.timeline, "times", Float64Array),
    replace(profile.comparison, "baseline", Float64Array),
  ]);
  profile.functions = profile.functions.map(
    ([name, origin, place, filename, library, isTelling, isNative]) => {
      return {
        name,
        origin,
        place,
        filename,
        library,
        path: filename || library,
        isTelling,
        isNative,
      };
    },
  );
  profile.hasPython = profile.functions.some((it) => ["user", "library"].includes(it.origin));
  profile.labelSets = profile.labelSets.map((pairs) => new Map(pairs));
  profile.labelKeys = tellingKeys(profile.labelSets);
  profile.expanded = {};
  return profile;
}

// The keys whose value is not the same in all samples.
function tellingKeys(labelSets) {
  const keys = new Set(labelSets.flatMap((labels) => [...labels.keys()]));
  keys.delete("parked");
  keys.delete("bytes_per_sample");
  for (const it of ["stall", "gc_pause"]) for (const end of ["_ms", "_head_ms"]) keys.delete(it + end);
  const varies = (key) => labelSets.some((labels) => labels.get(key) !== labelSets[0].get(key));
  const ordered = new Set([...FIRST_KEYS, ...[...keys].sort()]);
  return [...ordered].slice(0, MAX_LABEL_KEYS).filter(varies);
}

// The stacks at one level of detail, and which of them each sample has.
function levelOf(profile, detail) {
  const { levels, expanded, frames } = profile;
  if (detail === "python") {
    const { stacks, sampleStacks } = levelOf(profile, "folded");
    return (expanded.python ??= {
      stacks: pythonStacks(stacks, profile),
      sampleStacks,
      shapes: {},
    });
  }
  const name = detail in levels ? detail : "folded"; // if nothing folds, the two are one
  const { sampleStacks } = levels[name];
  return (expanded[name] ??= {
    stacks: expandStacks(levels[name], frames),
    sampleStacks,
    shapes: {},
  });
}
