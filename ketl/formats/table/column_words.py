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
    detail device director district division domain dst email employee employer entity ethnicity
    event example family feature field file firm flag format from function gender genre genus grade
    group guid header host iata icao id identifier industry info input institution isbn isin iso
    item key keyword kind label lang language level link locale location login manager manufacturer
    material meaning measure member memo message method metric model month msg municipality
    nationality note number occupation option organisation organization origin output owner param
    parameter parent party password path person phone place platform player position prefix priority
    product profession project property province publisher question rank rating reason recipient ref
    reference region remark response result role section sector segment sender sex site size sku
    slug source species src state status subject suffix summary supplier symbol tag target task team
    term text ticker time timestamp title topic town translation treatment type unit uri url user
    uuid val value var variable vendor version website word year zone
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
    województwo megye név település ime naziv judet nume ad adı il ilçe şehir
    kabupaten kecamatan kota nama provinsi tên tỉnh اسم الاسم المدينة نام שם
    город имя код название наименование назва область описание регион страна фамилия όνομα
    """.split()  # noqa: SIM905
)
_ENDINGS = (
    "name",
    "code",
    "naam",
    "namn",
    "navn",
    "nimi",
    "名称",
    "名前",
    "姓名",
    "氏名",
    "代码",
    "コード",
    "이름",
    "코드",
)
# These may also be a value, as `fruit` is in `apple,fruit`, or part of one.
_NOUNS = frozenset(
    """
    ability actor actual adjective advantage advisor after agent aisle allergy alpha alphabet alt
    alternative animal antonym app application arabic article asset assistant attendee award away
    back balance band bank bar base bay baz beer before benefit berth bin bird birthplace block
    board boat body book borough borrower boss branch bride brief brother browser budget building
    business buyer call camera candidate captain car card case cause chain chair champion chapter
    character cheese child chinese chore clade clinic club clue cluster coach colleague collection
    college colony command common community component composer compound con concept conference
    constellation constituency container context contract contractor cost count court credit crew
    crop cuisine current czech danish data database daughter debit defendant degree depot depth desk
    dessert dest diagnosis diet direction disadvantage discipline disease dish display distance
    distributor dock doctor document donor dosage dose drink driver drug duration dutch duty edition
    editor education effect element emoji emotion en end engine english entry environment enzyme
    episode equipment error es expected expense extension external facility factor faculty farm
    father fee feedback feminine festival film finnish first fish flavor flavour flight floor flower
    folder foo food form formal former formula fr framework french friend front fruit fuel full
    future galaxy game gate gem gene german given goal grape greek greeting groom guest guide habit
    habitat handle harbor harbour head heading hebrew height herb hero hindi hint hobby holiday home
    hometown hospital hotel hour house hub hungarian husband icon idiom image impact income index
    indication indicator indonesian infinitive informal ingredient initial inner instrument intent
    internal investor island issue italian ja japanese job journal judge kanji kingdom korean lake
    landlord lane laptop last latin latitude latter lawyer lead leader league left lemma lender
    length lens letter library licence license line list load local locality long longitude loser
    lower lyric machine mail main major make maker mark market mascot masculine match meal medal
    medication medicine medium mentor menu metal middle mineral mode module molecule monster mood
    moon mother motto mountain movie museum musician nation native neighborhood neighbourhood
    network new next nl no node norwegian noun nutrient object ocean office officer official old
    opera operator opinion opponent order organ organism original outcome outer outlet package page
    paid painter painting parish park part participant participle partner past patient pattern payee
    percent period permission pet phase phonetic phrase phylum pilot pinyin pl plaintiff plan planet
    plant play plural poem poet point polarity policy polish population port portuguese post power
    prefecture president previous price primary privilege pro problem procedure process producer
    profit program programme prompt pronunciation protein proverb provider pt purpose qty quantity
    quarter quest quote race rack rate recipe record relation relationship religion remote report
    repository requirement residence resolution resource restaurant retailer revenue review right
    risk river road rock romaji room root route ru rule russian salary sale sample saying scale
    scheme school scientific scope score season seat second secondary seed seller sentence sentiment
    series server service session set setting severity shape share shelf shift ship shop short
    shortcut show sign singer singular sister skill slang slot soil solution son song sound spanish
    speaker specialty speed spell spelling spice sponsor sport spouse stadium staff stage standard
    star start station stem step stock stop store story strain street string student studio style
    subdivision supervisor surface swedish syllable symptom synonym system table taste tax teacher
    temperature tenant tense terminal territory test theme thing tier tissue to token tool total
    track trait translit transliteration tree turkish tutor ukrainian university upper usage use
    utterance variant variety vegetable vehicle venue verb vessel village villain vitamin volume
    vote ward warehouse weapon weather week weekday weight what when where who width wife wine
    winner work worker writer wrong zh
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
