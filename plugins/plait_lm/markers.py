"""The sentence markers `<s>` and `</s>`, as corpora prepared for SRILM or KenLM have them."""

START, END = "<s>", "</s>"


def strip_markers(text: str) -> str:
    """`text` without the markers at the ends of its lines. The model adds its own."""
    if START not in text and END not in text:
        return text
    return "\n".join(map(_strip_line, text.split("\n")))


def _strip_line(line: str) -> str:
    words, bare = line.split(), line.strip()
    # Markers that touch the text count only as a pair, since <s> is an HTML tag too.
    wrapped = bare.startswith(START) and bare.endswith(END) and bare.count(START) == 1
    if wrapped or words[:1] == [START]:
        line = line.lstrip().removeprefix(START).lstrip()
    if wrapped or words[-1:] == [END]:
        line = line.rstrip().removesuffix(END).rstrip()
    return line
