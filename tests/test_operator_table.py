import runpy
from pathlib import Path


def test_the_table_is_current():
    script = runpy.run_path(str(Path(__file__).parents[1] / "scripts" / "operator_table.py"))
    assert script["PAGE"].read_text(encoding="utf-8") == script["page"](), "run scripts/operator_table.py"
