"""The words that columns are named with.

By their spelling alone, `Name,City` and `Alice,London` cannot be told apart.
"""

import re

_WORDS = re.compile(r"[A-Z][a-z]+(?=[A-Z])|[a-z]+(?=[A-Z])|[^\W\d_]+")
# These are hardly ever a value.
_NAMES = frozenset(
    """
    abbr abbrev abbreviation account acronym action activity addr address affiliation age agency
    airline airport album alias amount answer area artist assignee attribute author brand breed
    campus capital carrier category channel city class classification client col color colour column
    comment committee company condition contact content continent country county course creator
    currency customer dataset date day definition department dept desc descr description destination
    detail device director district division domain email employee employer entity ethnicity event
    example family feature field file firm flag format from function gender genre genus grade group
    header host iata icao id identifier industry info input institution isbn isin iso item key
    keyword kind label lang language level link locale location login manager manufacturer material
    meaning measure member memo message method metric model month municipality nationality note
    number occupation option organisation organization origin output owner param parameter parent
    party password path person phone place platform player position prefix priority product
    profession project property province publisher question rank rating reason recipient ref
    reference region remark response result role section sector segment sender sex site size sku
    slug source species state status subject suffix summary supplier symbol tag target task team
    term text ticker time title topic town translation treatment type unit uri url user val value
    var variable vendor version website word year zone
    adresse art bemerkung beruf beschreibung bezeichnung bundesland datum farbe firma gemeinde
    gruppe kanton kategorie kreis kunde land ort produkt schlüssel sprache stadt straße titel typ
    wert
    catégorie commune département intitulé libellé nom pays prénom région titre valeur ville
    apellido categoría ciudad comuna departamento descripción estado fecha municipio nombre país
    provincia región tipo título valor
    bairro categoria cidade città codice codigo cognome comune código denominazione descrizione
    descrição município nome paese regione região sigla
    gemeente naam omschrijving plaats provincie soort stad beskrivning kommun kommune namn navn
    kunta nimi
    gmina imię jméno kod kraj miasto město nazwa nazwisko název obec okres opis popis powiat
    województwo megye név település ime naziv judet nume ad adı il ilçe şehir kota nama
    город имя код название наименование назва область описание регион страна фамилия όνομα
    """.split()  # noqa: SIM905
)
_ENDINGS = ("name", "code", "名称", "名前", "姓名", "氏名", "代码", "コード", "이름", "코드")
# These may also be a value, as `fruit` is in `apple,fruit`, or part of one.
_NOUNS = frozenset(
    """
    actor adjective after agent alpha alphabet alt alternative animal antonym app application
    article asset attendee award away balance band bank bar base baz before bird block board boat
    body book borough branch brief budget building business buyer call candidate car card case cause
    chain champion chapter character child clinic club cluster coach collection college command
    common community component composer concept conference constituency container context contract
    contractor cost count court crop cuisine data database degree depth dest diagnosis diet
    direction discipline disease dish display distance doctor document drink driver drug duration
    edition editor education effect element end engine english entry environment equipment error
    expense facility factor faculty farm father fee festival film first fish flavor flavour flight
    flower folder foo food form french fruit fuel full game gene german given goal greeting guest
    habitat harbor harbour head heading height hobby holiday home hospital hotel hour house icon
    image income index indicator ingredient initial instrument island issue job journal lake last
    latin latitude lead leader league left lemma length letter library licence license line list
    load local locality long longitude loser machine mail main major make maker mark market mascot
    match meal medal medium menu metal middle mineral mode module moon mother motto mountain movie
    museum nation native neighborhood neighbourhood network new no node noun object ocean office
    officer official old operator opponent order organ organism original outcome package page parish
    park part participant partner patient pattern payee percent period pet phase phrase plan planet
    plant plural point policy population port post prefecture president price primary process
    producer profit program programme provider purpose qty quantity quarter race rate record
    relation relationship report repository resource restaurant revenue review right river road room
    route rule salary sale sample scale scheme school scientific scope score season second secondary
    seller sentence series server service session set setting shape share shift ship shop short sign
    singer singular skill song sound spanish speaker specialty speed sponsor sport stadium staff
    stage standard star start station step stock stop store story strain street string student
    studio style subdivision surface synonym system table taste tax teacher temperature territory
    test theme thing tier tissue to token tool total track trait tree university usage use variant
    variety vegetable vehicle venue verb vessel village volume vote ward warehouse weather week
    weekday weight what when where who width wine winner work worker writer
    """.split()  # noqa: SIM905
)


def _forms(word: str) -> set[str]:
    word = word.lower()
    return {word, word.removesuffix("s"), word.removesuffix("es"), word.removesuffix("ies") + "y"}


def _is_name(word: str) -> bool:
    return any(form in _NAMES or form.endswith(_ENDINGS) for form in _forms(word))


def _is_known(word: str) -> bool:
    return _is_name(word) or not _NOUNS.isdisjoint(_forms(word))


def is_column_name(cell: str) -> bool:
    """Whether it is `City` or `home_city`, unlike `Home` or `Mexico City`."""
    words = _WORDS.findall(cell)
    if not words or words[-1].lower().endswith(_ENDINGS):
        return bool(words)
    return any(map(_is_name, words)) and all(map(_is_known, words))


def column_words(cell: str) -> list[str]:
    """Its words that might name a column."""
    return list(filter(_is_known, _WORDS.findall(cell)))
