"""``python -m sb3_pcl`` is ``sb3-pcl``."""

from sb3_pcl.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
