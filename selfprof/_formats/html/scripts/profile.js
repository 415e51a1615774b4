// The payload, unpacked. payload.py describes it.

async function unpack(text, ArrayType) {
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  for (let index = 0; index < bytes.length; index++) bytes[index] = binary.charCodeAt(index);
  const stream = new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"));
  return new ArrayType(await new Response(stream).arrayBuffer());
}

async function loadProfile() {
  const profile = JSON.parse(byId("payload").textContent);
  const replace = async (owner, key, ArrayType) => {
    if (owner) owner[key] = await unpack(owner[key], ArrayType);
  };
  const integers = ["frames", "stackLengths", "stackFrames", "sampleStacks", "sampleLabels"];
  await Promise.all([
    ...integers.map((key) => replace(profile, key, Uint32Array)),
    ...profile.measures.map((measure) => replace(measure, "values", Float64Array)),
    replace(profile.timeline, "times", Float64Array),
    replace(profile.comparison, "baseline", Float64Array),
  ]);
  profile.functions = profile.functions.map(([name, origin, place, path]) => {
    return { name, origin, place, path };
  });
  profile.labelSets = profile.labelSets.map((pairs) => new Map(pairs));
  profile.stacks = stacksOfFunctions(profile);
  return profile;
}

// Stack number n is calls[starts[n]] up to calls[starts[n + 1]]: function numbers, root first.
function stacksOfFunctions({ frames, stackLengths, stackFrames }) {
  const starts = new Uint32Array(stackLengths.length + 1);
  stackLengths.forEach((length, stack) => (starts[stack + 1] = starts[stack] + length));
  const calls = new Uint32Array(stackFrames.length);
  for (let at = 0; at < calls.length; at++) calls[at] = frames[3 * stackFrames[at]];
  return { starts, calls };
}

// The same stacks with only the first frame of each run of library frames: the call into them.
function foldedStacks({ stacks, functions }) {
  const isLibrary = Uint8Array.from(functions, (it) => it.origin === "library");
  const starts = new Uint32Array(stacks.starts.length);
  const calls = new Uint32Array(stacks.calls.length);
  let size = 0;
  for (let stack = 1; stack < starts.length; stack++) {
    let inLibrary = 0;
    for (let at = stacks.starts[stack - 1]; at < stacks.starts[stack]; at++) {
      const called = stacks.calls[at];
      if (!(inLibrary && isLibrary[called])) calls[size++] = called;
      inLibrary = isLibrary[called];
    }
    starts[stack] = size;
  }
  return { starts, calls };
}
