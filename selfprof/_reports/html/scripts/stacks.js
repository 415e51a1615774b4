// Stacks, and other shapes of them.
//
// Stack number n is calls[starts[n]] up to calls[starts[n + 1]]: function numbers, root first.
// `callFrames` has the number of the frame, and so the line, for each of those.

function expandStacks({ lengths, shared, rests }, frames) {
  const starts = new Uint32Array(lengths.length + 1);
  lengths.forEach((length, stack) => (starts[stack + 1] = starts[stack] + length));
  const [calls, callFrames] = [0, 1].map(() => new rests.constructor(starts.at(-1)));
  let taken = 0;
  shared.forEach((common, stack) => {
    const [start, end] = [starts[stack], starts[stack + 1]];
    if (common) {
      calls.copyWithin(start, starts[stack - 1], starts[stack - 1] + common);
      callFrames.copyWithin(start, starts[stack - 1], starts[stack - 1] + common);
    }
    for (let at = start + common; at < end; at++) {
      callFrames[at] = rests[taken++];
      calls[at] = frames[3 * callFrames[at]];
    }
  });
  return { starts, calls, callFrames };
}

// `choose(start, end, keep)` passes to `keep` each frame of the new stack, which may gain one.
function reshaped(stacks, frames, choose) {
  const starts = new Uint32Array(stacks.starts.length);
  const room = stacks.calls.length + starts.length;
  const [calls, callFrames] = [0, 1].map(() => new stacks.calls.constructor(room));
  let size = 0;
  const keep = (frame) => {
    callFrames[size] = frame;
    calls[size++] = frames[3 * frame];
  };
  for (let stack = 1; stack < starts.length; stack++) {
    choose(stacks.starts[stack - 1], stacks.starts[stack], keep);
    starts[stack] = size;
  }
  return { starts, calls, callFrames };
}

const marksOf = (functions, origin) => Uint8Array.from(functions, (it) => it.origin === origin);

function pythonStacks(stacks, { frames, functions, spareFrames }) {
  const isNative = Uint8Array.from(functions, (it) => it.isNative);
  return reshaped(stacks, frames, (start, end, keep) => {
    let kept = 0;
    for (let at = start; at < end; at++) {
      if (isNative[stacks.calls[at]]) continue;
      keep(stacks.callFrames[at]);
      kept++;
    }
    if (!kept) keep(spareFrames.noPython);
  });
}

// Of each run of library frames only the first stays: the call into them.
function withLibrariesFolded(stacks, { frames, functions }) {
  const isLibrary = marksOf(functions, "library");
  const { calls, callFrames } = stacks;
  return reshaped(stacks, frames, (start, end, keep) => {
    for (let at = start; at < end; at++) {
      if (at === start || !(isLibrary[calls[at - 1]] && isLibrary[calls[at]])) keep(callFrames[at]);
    }
  });
}

// A stack begins at the user's first function, and of the other frames between two of theirs only
// the first stays. One without any begins where it leaves the frames that lead to the user's code.
function fromOwnCode(stacks, { frames, functions, spareFrames }) {
  const [isUser, isMarker] = ["user", "marker"].map((it) => marksOf(functions, it));
  const { starts, calls, callFrames } = stacks;
  const leadsToUser = new Uint8Array(functions.length);
  for (let stack = 1; stack < starts.length; stack++) {
    let at = starts[stack - 1];
    while (at < starts[stack] && !isUser[calls[at]]) at++;
    if (at < starts[stack]) while (--at >= starts[stack - 1]) leadsToUser[calls[at]] = 1;
  }
  return reshaped(stacks, frames, (start, end, keep) => {
    while (start < end && isMarker[calls[start]]) keep(callFrames[start++]);
    if (start === end) return;
    let last = end - 1;
    while (last >= start && !isUser[calls[last]]) last--;
    if (last < start) {
      keep(spareFrames.outside);
      while (start + 1 < end && leadsToUser[calls[start]] && leadsToUser[calls[start + 1]]) start++;
    } else while (!isUser[calls[start]]) start++;
    for (let at = start; at < end; at++) {
      const isBetween = at < last && !isUser[calls[at]] && !isUser[calls[at - 1]];
      if (!isBetween || isMarker[calls[at]]) keep(callFrames[at]);
    }
  });
}
