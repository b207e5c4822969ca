"""Each study runs at a tiny size, and its tables are written into its README."""

import pytest

from experiments.__main__ import EXPERIMENTS_DIRECTORY, STUDY_NAMES, run_study
from experiments.pages import build_block_pattern, rewrite_block
from qnngp_pl.config import loader

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", STUDY_NAMES)
def test_tiny_study_writes_figure_and_documented_tables(name, tmp_path, no_report):
    assert loader.read_config(EXPERIMENTS_DIRECTORY / name / "config.yaml")[1]
    tiny_tables = run_study(name, tmp_path, tiny=True)
    readme = (EXPERIMENTS_DIRECTORY / name / "README.md").read_text()
    documented_tables = build_block_pattern("measured").search(readme)[0]
    assert (tmp_path / "figure.png").stat().st_size > 10_000
    assert "nan" not in tiny_tables.split()
    assert tiny_tables.count("\n\n") == documented_tables.count("\n\n")
    assert tiny_tables.split("|")[1] == documented_tables.split("|")[1]


@pytest.mark.parametrize("old_content", ["", "old\n"])
def test_rewrite_block_preserves_surrounding_text(old_content, tmp_path):
    page, page_template = tmp_path / "page.md", "<!-- a -->\n{}<!-- end -->\n\n## Next\n\n<!-- b -->\n<!-- end -->\n"
    page.write_text(page_template.format(old_content))
    rewrite_block(page, "a", "new\n")
    assert page.read_text() == page_template.format("new\n")
