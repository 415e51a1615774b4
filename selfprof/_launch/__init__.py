"""Profiles programs that do not ask for it: `run`, `record`, SELFPROF_START and pytest.

In the launcher
  program     works out which interpreter runs what `selfprof run` was given
  supervisor  runs the command of `selfprof record`, and passes signals on to it
  attach      `selfprof record --pid`
  recording   owns the directory of spools, and writes the one file
  gathering   adds the spools of many processes up to one profile

In the profiled process
  startup     what the start-up hook calls
  running     the session of `selfprof run`, and its closing report
  member      spools into a launcher's directory
  attached    what `attach` has the process run

In both
  orders        what a launcher tells its processes, through SELFPROF_START
  command_line  reads the arguments of `python`
  processes     reads /proc
"""
