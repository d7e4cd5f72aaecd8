"""usage: applications.py [NAME...]    Whole applications in TensorFlow, compiled, and compiled without TensorFlow."""

import pickle
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean

from application_models import APPLICATIONS, export_application
from common import tfgraft
from peers import race

STOCK, OURS = ["TensorFlow", "oneDNN"], ["tfgraft", "tfgraft alone"]


def main() -> None:
    leads = []
    print(f"| Application, rows | {' | '.join(STOCK + OURS)} | Over TensorFlow | Alone |")
    for name in sys.argv[1:] or APPLICATIONS:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            application = export_application(name, folder / "original")
            (folder / "request.pickle").write_bytes(pickle.dumps(application.draw(application.usual_rows)))
            tfgraft("compile", folder / "original", "-o", folder / "compiled", "--for=standalone", "--backend=native")
            (folder / "standalone").symlink_to("compiled")
            row = race(folder, STOCK + OURS, max(application.tolerance, 1e-3))
        leads.append([min(row[kind] for kind in STOCK) / row[kind] for kind in OURS])
        cells = [*(f"{1e3 * seconds:.3g}" for seconds in row.values()), *(f"{lead:.1f}x" for lead in leads[-1])]
        print(f"| {name}, {application.usual_rows} | {' | '.join(cells)} |", flush=True)
    print("Geometric means:", *(f"{geometric_mean(column):.1f}x" for column in zip(*leads, strict=True)))


if __name__ == "__main__":
    main()
