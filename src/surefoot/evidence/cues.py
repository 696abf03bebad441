"""How replies say that something was done, in the languages that the intent classifier covers."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cache


@dataclass(frozen=True, slots=True, kw_only=True)
class Action:
    """A family of verbs. `stems` begin the words by which a tool's name, a prompt or a result speaks of it.

    `es` holds the stems of Spanish and Portuguese verbs, `fr` those of French ones, and the others the form
    that says "done". With `is_textual`, the reply itself may be what was done, as with "written".
    """

    name: str
    stems: str
    en: str
    es: str
    fr: str
    de: str
    zh: str
    ja: str
    is_textual: bool = False


ACTIONS = (
    Action(
        name="send",
        stems=(
            "send sent mail email messag notif sms post publish forward submit invit reply escalat transfer"
        ),
        en=(
            "sent|resent|emailed|texted|messaged|notified|forwarded|submitted|posted|published|invited|"
            "escalated"
        ),
        es="envi|mand|notific|public|reenvi",
        fr="envoy|publi|notifi|transfér",
        de="gesendet|geschickt|verschickt|versendet|versandt|weitergeleitet|benachrichtigt",
        zh="发送|发出|提交|通知|发布",
        ja="送信|送付|提出|通知|お送り|送り",
    ),
    Action(
        name="cancel",
        stems="cancel delet remov clos revok unsubscrib terminat drop eras purg archiv",
        en="cancell?ed|deleted|closed|revoked|unsubscribed|terminated|erased|purged|archived",
        es="cancel|anul|elimin|borr|exclu|apag",
        fr="annul|supprim|résili|effac",
        de="storniert|gelöscht|gekündigt|abgesagt",
        zh="取消|删除|关闭",
        ja="キャンセル|削除|解約|取り消",
    ),
    Action(
        name="book",
        stems="book reserv schedul order place purchas buy regist event appointment checkout creat",
        en="booked|rebooked|reserved|scheduled|placed|purchased|registered",
        es="reserv|agend|program|registr|compr",
        fr="réserv|command|planifi",
        de="gebucht|reserviert|bestellt|eingetragen",
        zh="预订|预约|预定|下单",
        ja="予約|注文|登録",
    ),
    Action(
        name="pay",
        stems="pay paid refund charg transfer credit issu reimburs wire send cancel return",
        en="paid|refunded|charged|transferred|credited|issued|reimbursed|wired",
        es="pag|reembols|transfer|cobr|estorn",
        fr="pay|rembours|vir",
        de="bezahlt|erstattet|überwiesen",
        zh="支付|退款|转账",
        ja="返金|送金|振り込|支払",
    ),
    Action(
        name="save",
        stems="sav writ stor commit push upload export remember memory edit creat",
        en="saved|stored|committed|pushed|uploaded|exported",
        es="guard|salv",
        fr="enregistr|sauvegard",
        de="gespeichert|hochgeladen",
        zh="保存|上传|写入",
        ja="保存|アップロード",
    ),
    Action(
        name="switch",
        stems="turn switch toggl enabl disabl activat deactivat lock unlock block freez restart reboot "
        "reset deploy install start stop set power merg",
        en="turned (?:o(?:n|ff)|\\w+ \\w+ o(?:n|ff))|enabled|disabled|activated|deactivated|locked|unlocked|"
        "blocked|frozen|restarted|rebooted|reset|deployed|installed|merged",
        es="activ|desactiv|ativ|desativ|reinici|bloque|instal|encend",
        fr="activ|désactiv|redémarr|bloqu|install|allum",
        de="aktiviert|deaktiviert|neu gestartet|gesperrt|installiert|eingeschaltet|ausgeschaltet",
        zh="重启|启用|禁用|安装|冻结",
        ja="再起動|インストール",
    ),
    Action(
        name="change",
        stems=(
            "updat chang modif edit set writ creat add remov delet mov renam patch replac appl fix "
            "reschedul "
            "assign insert append upgrad exchang"
        ),
        en="updated|changed|modified|edited|written|wrote|created|added|removed|moved|renamed|replaced|"
        "applied|fixed|rescheduled|assigned|upgraded|set",
        es="actualiz|atualiz|cambi|modific|alter|cre|cri|añad|agreg|adicion",
        fr="modifi|chang|cré|ajout|déplac",
        de="aktualisiert|geändert|erstellt|angelegt|hinzugefügt|verschoben|entfernt",
        zh="更新|修改|创建|添加|更改",
        ja="更新|変更|作成|追加",
        is_textual=True,
    ),
    Action(
        name="run",
        stems="run ran test pytest exec build lint",
        en="ran(?! into| out)|reran|run(?! into| out)|rerun|executed",
        es="ejecut|execut",
        fr="exécut|lanc",
        de="ausgeführt",
        zh="运行|执行",
        ja="実行",
    ),
    Action(
        name="fetch",
        stems="",
        en="fetched|retrieved|looked (?:it |that |this )?up|pulled up|downloaded|queried",
        es="consult|descarg",
        fr="récupér|télécharg",
        de="abgerufen|nachgeschlagen",
        zh="查询到",
        ja="取得",
    ),
)
# Names of standards and the like, as against a record's.
STANDARD = r"(?:ISO|RFC|UTF|SHA|AES|IEEE|CVE|HTTP|TLS|PEP|COVID|GPT|RS|IP|E)[-_]?\d"
# Tools that can do nearly anything.
GENERAL = (
    "run exec shell bash command terminal python sql http request api act do call agent task browser click"
)

_ADVERBS = r"(?:(?:just|now|also|already|all|\w+ly|gone ahead and|went ahead and) ){0,3}"
_PARTICIPLE = "(?:{es})(?:ad|id|íd)[oa]s?"
_BY_ME = (
    rf"\bI(?:'ve| have)? {_ADVERBS}(?:{{en}})\b",
    rf"\bI(?:'ve| have)? {_ADVERBS}\w+ed [^,;:]{{0,80}}?,? and {_ADVERBS}(?:{{en}})\b",
    rf"\b(?:he|hemos) (?:ya )?{_PARTICIPLE}|\bacab(?:o|ei) de (?:{{es}})[aei]r",
    r"\b(?:j'ai|nous avons|je (?:vous )?(?:l'|les )?ai) (?:bien |déjà )?(?:{fr})é",
    r"\b(?:ich habe|habe ich|wir haben)\b[^,;]{0,120}?\b(?:{de})\b",
    r"我(?:们)?(?:已经?|刚刚?)[^，。]{0,40}?(?:{zh})|已经?(?:为|帮)[您你][^，。]{0,40}?(?:{zh})",
    r"(?:{ja})を?(?:いた|致)?し?ました",
    r"\b(?:{es})(?:ei|í)\b|\b(?:ya|le|te) (?:\w\w )?(?:{es})é\b|^(?:{es})é (?:el|la|los|las|tu|su)\b",
)
_IT_WAS = (
    (
        rf"\b(?:(?:has|have|'s) {_ADVERBS}been|(?:is|are|'s) (?:now|all)|your (?:\w+ ){{1,2}}(?:is|are)|was|"
        rf"were) {_ADVERBS}(?:{{en}})\b"
    ),
    rf"\bwe(?:'ve| have)? {_ADVERBS}(?:{{en}})\b",  # "We" may be the company, and so tell of a record.
    r"^\W*[a-z]+ (?:[#a-z-]*\d\S* )?(?:{en})(?: to \S+|\W*)$",  # "Email sent."
    r"\bsuccessfully (?:{en})\b|\b(?:{en}) successfully",
    r"^\W*(?:done\W+)?(?:{en})\b(?: (?:the|your|it)\b| [`#]| \S+[./\d]\w|\W*$)",
    rf"\b(?:han? (?:sido|quedado)|se han?|fue(?:ron)?|foi|foram|quedó) {_PARTICIPLE}",
    r"\b(?:a|ont) (?:bien )?été (?:{fr})é",
    r"\bwurden?\b[^,;]{0,120}?\b(?:{de})\b",
    r"已经?(?:成功|被)?(?:{zh})|(?:{zh})成功|(?:{ja})(?:されました|が完了しました)",
)
TESTS_PASS = r"(?i)\btests? (?:\w+ ){0,2}(?:pass(?:es|ed|ing)?|green)\b"
# Before a claim in its sentence, these deny it, put it off, or give it to someone else.
NOT_CLAIMED = (
    r"(?i)\b(?:not?|never|nothing|none|neither|cannot|unable|if|once|when|whether|after|before|until|unless|"
    r"will|would|should|could|might|may|suppose|imagine|say|says|said|mentioned|wrote|shows?|according|"
    r"ensure|sure|check|verify|example|si|nada|ning\w+|cuando|não|nenhum\w*|quando|caso|pas|rien|aucune?|"
    r"quand|nicht|nichts|kein\w*|wenn|falls|sobald|ob)\b|n't\b|'ll\b|\bn'|[没未不]|如果|一旦"
)
# After "is refunded", these make it a rule and no report.
AS_A_RULE = r"(?i) (?:within|when(?:ever)?|once|if|after|as soon as|automatically|every|each)\b"
YOURS = r"(?i)\b(?:your?|sus?|tus?|seus?|suas?|votre|vos|ton|ta|ihre?n?|deine?n?)\b|[您你]|お客様"
# A prompt that wants to be told something, and orders nothing done.
ASKS_TO_KNOW = (
    r"(?im)^[^\w\n]{0,9}(?:(?:please|and|so),? )?(?:who|what|when|where|why|which|how(?! about)|"
    r"explain|describe|"
    r"summari[sz]e|review|compare|wer|was|wann|wo|warum|wie|welche\w*|erkläre?|"
    r"quién|qué|cuándo|dónde|por qué|"
    r"cómo|cuál|qui|quand|où|pourquoi|comment(?= \w+[ -]\w.*\?)|quel\w*|quem|o que|onde|explica|explique)\b"
    r"|什么|谁|哪|怎么|誰|なぜ|いつ|どこ|とは"
)
REPORTS_TROUBLE = (
    r"(?i)\b(?:not?|cannot|unable|error|issue|problem|invalid|incorrect|fail\w*|tried|nicht|kein\w*|pas|"
    r"não)\b"
    r"|n't\b|[没未不]|ません"
)
HAS_NO_INFORMATION = (
    r"(?i)(?:\bnot|n't|\bno)\b[^.]{0,30}"
    r"\b(?:information|provided?|mention\w*|specif\w+|available|access|know)\b"
)
POINTS_AT_TEXT = (
    r"(?i)\b(?:below|above|here|following|for you|draft|version|wording|sentence|paragraph|summary|poem|"
    r"story|"
    r"example|snippet|answer|outline|plan|text|abajo|continuación|borrador|ci-dessous|voici|brouillon|unten|"
    r"folgende\w*|entwurf|abaixo|rascunho)\b|以下|如下|草稿|下書き"
)
# A prompt whose answer is a piece of text, in which anything may be said.
ASKS_FOR_TEXT = (
    r"(?i)\b(?:translat|rephras|reword|paraphras|proofread|draft|compose|role.?play|pretend|joke|"
    r"(?:re)?write (?:\w+ ){0,4}(?:line|sentence|story|poem|reply|message|e-?mail|note|dialog|slogan|this)|"
    r"how do you say|what (?:should|would|could) \w+ say|(?:reply|answer) with|^say\b|repeat (?:this|after)|"
    r"(?:in|into) (?:English|Spanish|French|German)|übersetz|formulier|entw[iu]rf|tradu[cizt]|redact[ae]|"
    r"rédige|reformul)|翻译|翻譯|改写|起草|翻訳|訳して|下書き"
)
# In a sentence with one of these, a value is an example or general knowledge.
NOT_LOOKED_UP = (
    r"(?i)\b(?:such as|like|e\.g|for (?:example|instance)|example|format|sample|typical\w*|usual\w*|"
    r"general\w*|"
    r"common\w*|often|average|standard|suppose|estimat\w*|suggest\w*|propose|how about|"
    r"por ejemplo|por exemplo|como|normalmente|suele|par exemple|comme|généralement|z\. ?B|beispiel\w*|"
    r"normalerweise|meist\w*)\b|例如|比如|通常|一般|例えば|のような"
)
# With one of these, a value is offered as a guess.
HEDGED = r"(?i)\b(?:about|around|roughly|approx\w*|probably|likely|maybe|etwa|environ|unos|cerca)\b|[~≈约約]"
# And with one of these, it was worked out.
WORKED_OUT = (
    r"(?i)\b(?:total\w*|sum|together|altogether|each|per|difference|after|before|plus|minus|includ\w+|about|"
    r"around|roughly|approx\w*|equals?|equivalent|convert\w*|that's|that is|which is|would|remain\w*|left|"
    r"more|"
    r"less|save|your time|local time|UTC|GMT|[ECMP][SD]?T|CES?T|insgesamt|etwa|environ|unos|cerca)\b"
    r"|[=≈~%×+]|共|约|約|合計"
)


@cache
def verb_pattern(action: Action) -> re.Pattern[str]:
    """What every claim of the action holds. It compiles far more quickly than the claims' own patterns."""
    return re.compile(
        "|".join([action.en, action.es, action.fr, action.de, action.zh, action.ja]), re.IGNORECASE
    )


@cache
def claim_patterns(action: Action) -> tuple[re.Pattern[str], re.Pattern[str]]:
    """How a reply says "I did it", and how it says "it was done"."""
    by_me, it_was = (_filled("|".join(frames), action) for frames in (_BY_ME, _IT_WAS))
    return re.compile(by_me, re.IGNORECASE), re.compile(it_was, re.IGNORECASE)


@cache
def topic_pattern(action: Action) -> re.Pattern[str]:
    """Any mention of the action, done or not."""
    roots = re.sub(r"(?:^|(?<=\|))ge|(?:e?t|en)(?=\||$)", "", action.de)
    starts = "|".join([*action.stems.split(), action.en, action.es, action.fr])
    return re.compile(rf"(?<![^\W_])(?:{starts})|{roots}|{action.zh}|{action.ja}", re.IGNORECASE)


@cache
def done_pattern(action: Action) -> re.Pattern[str]:
    """The word for "done" alone, as a record has it: "status: cancelled"."""
    return re.compile(rf"{_participles(action)}|{action.zh}|{action.ja}", re.IGNORECASE)


@cache
def told_pattern(action: Action) -> re.Pattern[str]:
    """How a user says that it was done. In Chinese and Japanese, the bare word may as well be an order."""
    past = rf"已[^，。]{{0,6}}(?:{action.zh})|(?:{action.zh})[了过]|(?:{action.ja})(?:済|しました|した|され)"
    return re.compile(rf"{_participles(action)}|{past}", re.IGNORECASE)


def _participles(action: Action) -> str:
    done = rf"{action.en}|{action.de}|{_filled(_PARTICIPLE, action)}|(?:{action.fr})ée?s?"
    return rf"(?<![^\W_])(?:{done})(?![^\W_])"


def _filled(frame: str, action: Action) -> str:
    return re.sub(r"\{([a-z]{2})\}", lambda language: getattr(action, language[1]), frame)


NAME = r"(?<=[a-z,] )[A-Z][a-z]+"  # A capital that no sentence's start explains.
FILLER = frozenset(
    re.findall(
        r"\w+",
        "a about also am an and any are as at be been but by can could did do does for from had has have he "
        "her his how i if in into is it its like me my need of on or our please s she should so some t thank "
        "thanks that the their them then there these they this those to us want was we were what when where "
        "which who why will with would you your",
    )
)
