"""What people read: the terminal report, comparisons, flame graphs and the HTML page.

The reports
  text, diff, dump  a profile, a comparison and a dump, on a `terminal`
  svg, html         a flame graph, and the interactive page

What they start from
  view        one value of a profile, by function
  origins     tells the user's code from libraries and the interpreter
  folding     folds native frames into what a Python programmer knows
  tree        the call tree, which `outline` prunes; `call_trees` picks those to show
  groups      sums by the value of a label
  comparison  two profiles side by side, with `alignment` and `grouped_comparison`
  style, words and source give the reader's choices, amounts and names, and source lines.

Their sections
  summary, lines, requests, processes, gil, pauses, heap and resident
"""
