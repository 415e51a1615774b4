// The payload, unpacked. payload.py describes it.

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
  const integers = ["frames", "stackLengths", "stackShared", "sampleStacks", "sampleLabels"];
  await Promise.all([
    ...integers.map((key) => replace(profile, key, Uint32Array)),
    replace(profile, "stackRests", profile.restsAreNarrow ? Uint16Array : Uint32Array),
    ...profile.measures.map((measure) => replace(measure, "values", Float64Array)),
    replace(profile.timeline, "times", Float64Array),
    replace(profile.comparison, "baseline", Float64Array),
  ]);
  profile.functions = profile.functions.map(([name, origin, place, path]) => {
    return { name, origin, place, path };
  });
  profile.labelSets = profile.labelSets.map((pairs) => new Map(pairs));
  profile.stacks = expandStacks(profile);
  return profile;
}

// Stack number n is calls[starts[n]] up to calls[starts[n + 1]]: function numbers, root first.
// `callFrames` has the number of the frame, and so the line, for each of those.
function expandStacks({ frames, stackLengths, stackShared, stackRests }) {
  const starts = new Uint32Array(stackLengths.length + 1);
  stackLengths.forEach((length, stack) => (starts[stack + 1] = starts[stack] + length));
  const [calls, callFrames] = [0, 1].map(() => new stackRests.constructor(starts.at(-1)));
  let taken = 0;
  stackShared.forEach((shared, stack) => {
    const [start, end] = [starts[stack], starts[stack + 1]];
    if (shared) {
      calls.copyWithin(start, starts[stack - 1], starts[stack - 1] + shared);
      callFrames.copyWithin(start, starts[stack - 1], starts[stack - 1] + shared);
    }
    for (let at = start + shared; at < end; at++) {
      callFrames[at] = stackRests[taken++];
      calls[at] = frames[3 * callFrames[at]];
    }
  });
  return { starts, calls, callFrames };
}

// The same stacks with only the first frame of each run of library frames: the call into them.
function foldedStacks({ stacks, functions }) {
  const isLibrary = Uint8Array.from(functions, (it) => it.origin === "library");
  const starts = new Uint32Array(stacks.starts.length);
  const calls = new stacks.calls.constructor(stacks.calls.length);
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
