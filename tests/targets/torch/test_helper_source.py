from unonnx.targets.torch.helper_source import HELPERS, definitions_in, definitions_in_formatted


def test_the_quick_parser_reads_our_own_files_as_python_does():
    paths = sorted(HELPERS.pattern.parent.glob(HELPERS.pattern.name))
    assert paths
    for path in paths:
        text = path.read_text(encoding="utf-8")
        assert definitions_in_formatted(text) == definitions_in(text), path.name
