#!/usr/bin/env bash
set -euo pipefail
cd "$(dirname "$0")"

ardea run topology.yaml --fresh | LC_ALL=C sort | diff - <(cat <<'END'
{"word":"heron","count":2}
{"word":"the","count":2}
{"word":"wades","count":1}
{"word":"waits","count":1}
END
)
ardea verify topology.yaml
