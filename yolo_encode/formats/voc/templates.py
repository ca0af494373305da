"""Many VOC files at once, parsing the markup that they share only once.

A tool writes the same tags around different texts. So each file is cut at its texts. Markup that
keeps coming is parsed with a numbered mark in place of each text, which shows where such files
have their names and numbers. That takes half the time of parsing every file.
"""

import re
from collections import Counter
from collections.abc import Callable
from operator import itemgetter

from lxml import etree

from yolo_encode.formats.parsed import BadFile
from yolo_encode.formats.voc.document import Texts, texts_of, xml_parser

# Only texts that any XML parser would pass on unchanged: printable ASCII, without & < > or ].
_TEXT = re.compile(r">([!-%'-;=?-\\^-~][ -%'-;=?-\\^-~]*+)<")
# Here the texts steer the reading, or `>` and `<` may not be the ends of tags.
_NO_TEMPLATE = re.compile(r"<!|\0|\x1b|polygon|robndbox|attributes", re.I)
_MARK = "\ue000"  # of Unicode's private use area
_WORTH_A_TEMPLATE = 2  # files

_Markup = tuple[str, ...]
_Template = Callable[[list[str]], Texts]


class Reader:
    """Learns the markup of the files that it reads."""

    def __init__(self) -> None:
        self._parser = xml_parser()
        self._uses: Counter[int] = Counter()  # by hash, so that markup used once is not kept
        self._templates: dict[_Markup, _Template | None] = {}

    def read(self, content: bytes | str) -> Texts | BadFile:
        """What `texts_of` returns or raises."""
        # Latin-1 gives each byte a character, so the markup can be turned back into its bytes.
        pieces = _TEXT.split(content.decode("latin-1")) if isinstance(content, bytes) else []
        markup = tuple(pieces[0::2])
        if template := self._templates.get(markup):
            return template(pieces[1::2])
        self._uses[hash(markup)] += 1
        if self._uses[hash(markup)] == _WORTH_A_TEMPLATE:
            self._templates[markup] = _template(markup, self._parser)
        try:
            return texts_of(content, self._parser)
        except BadFile as error:
            return error


def _template(markup: _Markup, parser: etree.XMLParser) -> _Template | None:
    """A function from the texts between this markup to their file's `Texts`, if there is one."""
    if not markup or _NO_TEMPLATE.search("".join(markup)):
        return None
    gaps = len(markup) - 1
    marked = "".join(f"{markup[gap]}>&#{ord(_MARK)};{gap}<" for gap in range(gaps)) + markup[-1]
    try:
        found = texts_of(marked.encode("latin-1"), parser)
    except BadFile:
        return None
    places = {f"{_MARK}{gap}": gap for gap in range(gaps)}
    # Other texts are part of the markup, and so the same in the whole group.
    fixed = [text for text in dict.fromkeys(found) if text not in places]
    if any(_MARK in text for text in fixed):  # a text that has `>` in it was cut in two
        return None
    places |= {text: gaps + at for at, text in enumerate(fixed)}
    pick = itemgetter(*(places[text] for text in found))
    return lambda texts: pick(texts + fixed)
