"""`selfprof doctor`: what this machine allows, and how to get the rest."""

import argparse
import platform

from selfprof._profiler.diagnosis import findings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The exit status is 1 if sampling does not work at all."


def main(arguments: argparse.Namespace) -> int:
    python = f"{platform.python_implementation()} {platform.python_version()}"
    print(f"{python} on {platform.system()} {platform.release()}, {platform.machine()}\n")
    found = list(findings())
    for topic, works, detail, remedy in found:
        print(f"{'yes' if works else 'no':4} {topic:18} {detail}")
        if remedy and not works:
            print(f"{'':23} -> {remedy}")
    return 0 if found[0].works else 1
