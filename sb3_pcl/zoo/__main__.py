"""``python -m sb3_pcl.zoo``: RL Zoo's commands, with PCL and REINFORCE among the algorithms."""

import argparse
import runpy
import sys

from sb3_pcl.zoo import register


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m sb3_pcl.zoo",
        description="RL Zoo's commands, with --algo pcl and --algo reinforce.",
        epilog="The arguments after the command are the zoo's own: see COMMAND --help.",
    )
    parser.add_argument("command", choices=["train", "enjoy", "record_video"])
    command = parser.parse_args(sys.argv[1:2]).command
    try:
        register()
    except ImportError as error:
        raise SystemExit(str(error)) from error
    del sys.argv[1]
    if command == "train":
        from rl_zoo3.train import train

        train()
    else:
        from sb3_pcl.zoo.hooks import mask_playback

        mask_playback()
        runpy.run_module(f"rl_zoo3.{command}", run_name="__main__")


if __name__ == "__main__":
    main()
