from trtdebug.render.terminal import print_report
from trtdebug.report import Report


def test_texts_line_up_after_a_long_label(capsys):
    about = {"trtexec 10+": "@strong", "trtexec 8": "@weak", "nvinfer": "@first\n@second"}
    print_report(Report("fix", "m.onnx", about=about, notes=["@remark"]))
    lines = capsys.readouterr().out.splitlines()[2:]
    assert [line.index("@") for line in lines] == [14] * 5
