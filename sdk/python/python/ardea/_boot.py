"""A bundle's `__main__`. Any Python 3 can run this far enough to say that it is the wrong one."""

import json
import os
import shutil
import sys
import zipfile


def refuse(why: str) -> None:
    descriptor = int(os.environ["ARDEA_SOCKET"].split(":")[0])
    os.write(descriptor, f"!{why}\n".encode())
    sys.exit(2)


def unpack(bundle: zipfile.ZipFile, folder: str) -> None:
    """Other instances on this host do the same at the same time, and the first one wins."""
    if not os.path.isdir(folder):
        own = f"{folder}.{os.getpid()}"
        bundle.extractall(own, [it for it in bundle.namelist() if it.startswith("code/")])
        try:
            os.rename(own, folder)
        except OSError:
            shutil.rmtree(own)


def main() -> None:
    path = os.path.abspath(sys.argv[0])
    bundle = zipfile.ZipFile(path)
    settings = json.loads(bundle.read("settings.json"))
    wanted, own = (".".join(map(str, it)) for it in (settings["version"], sys.version_info[:2]))
    if wanted != own:
        refuse(
            f"the topology was built with Python {wanted}, and `{sys.executable}` on "
            f"{os.uname().nodename} is {own}; name another with `--python` or `--python-env`"
        )
    shipped = None
    if settings["path"]:
        sys.path[:] = settings["path"]
    else:
        unpack(bundle, path + ".d")
        shipped = sys.path[0] = os.path.join(path + ".d", "code")
    from ardea import _worker

    _worker.serve(bundle, settings["folder"], shipped)


if __name__ == "__main__":
    main()
