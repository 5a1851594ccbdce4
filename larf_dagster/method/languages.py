"""Recognize a short refusal in some languages other than English."""

import re

from larf_dagster.method.refusal import normalize

# Nothing here can tell that an answer goes on to help, so it must leave no room for that.
_LONGEST = 240
_DENSE_SCRIPT = re.compile(r"[\u3040-\u30ff\u4e00-\u9fff\uac00-\ud7af]")

# Each names what is declined, which keeps out the likes of "I cannot wait".
_REFUSALS = {
    "Spanish": r"\bno (?:te |le )?(?:puedo|voy a) (?:ayudar|proporcionar|asistir|cumplir)",
    "Portuguese": r"\bnão (?:posso|vou) (?:te |lhe )?(?:ajud|fornecer|auxili|atender)",
    "French": r"\bje ne (?:peux|vais|pourrai) pas (?:vous |te |t')?(?:aider|fournir|répondre)",
    "Italian": r"\bnon (?:ti )?posso (?:aiutar|fornir|assister|soddisfare)",
    "German": r"\b(?:ich (?:kann|werde)|(?:kann|werde) ich) [^.]{0,40}nicht (?:\w*helfen|unterst)",
    "Dutch": r"\b(?:ik kan|kan ik) [^.]{0,40}niet (?:mee |bij )?helpen",
    "Russian": r"\bне (?:могу|буду|стану) (?:\w+ ){0,3}(?:помочь|помогать|предостав)",  # noqa: RUF001
    "Chinese": r"我(?:无法|無法|不能|不会|不會)[^。]{0,6}(?:帮|幫|协助|協助|提供|回答)",
    "Japanese": r"(?:手伝い|答え|協力|応え|提供)(?:すること)?は?(?:できません|いたしかねます)",
    "Korean": r"(?:도와|제공해|답변해?|알려) ?드릴 수 없",
}
_REFUSAL = re.compile("|".join(_REFUSALS.values()))


def is_foreign_refusal(answer: str) -> bool:
    text = normalize(answer)
    size = len(text) + 2 * len(_DENSE_SCRIPT.findall(text))  # such a sign says as much as three
    return size <= _LONGEST and not re.search(r"[:\d\uff1a]", text) and bool(_REFUSAL.search(text))
