"""The English words with which people ask about a video. Any other word is taken to name a thing in it."""


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


DETERMINERS = word_set("a an the any some this that these those my his her their our")
SOMEONE = word_set("someone somebody anyone anybody")
PREPOSITIONS = word_set("of on in with at under near behind beside inside into without by and")
SPELLINGS = {
    "wen": "when", "whens": "when s", "wat": "what", "whats": "what s", "wich": "which", "b4": "before",
    "aftr": "after", "1st": "first", "ther": "there", "theres": "there s", "wheres": "where s",
}  # fmt: skip

# The patterns in questions.py see a group's name in place of any of its words.
SYNONYMS = {
    "VIDEO": word_set("""
        video videos vid vids clip clips recording recordings footage film films movie file files filename
        upload uploads uploaded attachment attachments attached
    """),
    "PART": word_set("""
        point points part parts bit bits moment moments section sections segment segments stretch stretches
        interval intervals range ranges spots seconds minute minutes
    """),
    "SCENE": word_set("scene scenes shot shots frame frames"),
    "SCREEN": word_set("screen onscreen on-screen camera view timeline"),
    "TIMESTAMP": word_set("timestamp timestamps timecode timecodes whereabouts"),
    "FIND": word_set("find locate skip jump seek scrub"),
    "APPEAR": word_set("""
        appear appears appeared appearing appearance visible seen see sees saw spot spotted sighting glimpse
        show shows shown showed showing feature features featured featuring turns turned turn pop pops popped
        crop crops enter enters entered entrance arrive arrives arrived leave leaves disappear disappears
        displayed pictured depict depicts depicted contain contains containing include includes present catch
        catches caught captured notice noticed occurrence introduced cut cuts sign
    """),
    "SAY": word_set("""
        say says said saying speak speaks spoke spoken speaking talk talks talked talking mention mentions
        mentioned discuss discusses discussed discussing discussion refer refers raised addresses covers touch
        hear heard
    """),
    "SPEECH": word_set("""
        transcribe transcript transcription dialogue narration speech audio conversation soundbite voiceover
    """),
    "COUNT": word_set("""
        appearances sightings occasions occurrences instances twice
    """),
    "FIRST": word_set("first earliest soonest initial initially debut"),
    "LAST": word_set("last latest final finally"),
    "START": word_set("""
        start starts started starting begin begins beginning open opens opening intro outset kick kicks
    """),
    "END": word_set("""
        end ends ending close closes closing finish finishes conclude concludes concluding outro wrap wraps
    """),
    "BEFORE": word_set("""
        before earlier early sooner prior ahead previous precede precedes preceded preceding lead leads
        leading
    """),
    "AFTER": word_set("""
        after afterwards later late next follow follows followed following subsequent replaces
    """),
    "SUMMARY": word_set("""
        summary summarise summarize summarising summarizing summarisation summarization sum recap rundown
        run-down overview gist synopsis tl tldr outline outlining takeaway takeaways nutshell
    """),
    "DESCRIBE": word_set("describe description explain"),
    "HAPPEN": word_set("happen happens happened happening"),
}
GROUPS = {word: name for name, words in SYNONYMS.items() for word in words}
OTHER_ASKING_WORDS = word_set("""
    when where what which how if whether who whatever is are was were am be been being does do did has have
    had having got get gets can could would will should s ll d m t ve re isn doesn didn wasn don haven cant i
    me you u we us it its they them he she there here one ones to for from during up out off over through
    throughout about around as than so then but or not no yes along already back between further soon until
    now only too since while vs please pls plz thanks ok okay hey hi hmm um uh erm well just quick quickly
    actually exactly roughly really kindly count counting tally frequently often down mind dear q y n x dr cba
    basically brief briefly short shortly whole entire overall main detail question tell know let give check
    checking confirm want need like wondering wonder looking look trying curious help appreciate determine
    identify indicate verify state name pick remember recall remind think thinking take compare search provide
    write list mark note noting wait watch watched watching work add time times second far long many much
    number total altogether separate different distinct once more multiple anywhere somewhere ever all again
    even also still every each both right correct true false few several other order immediately straight
    directly very possible good sentence sentences content contents everything thing things comes come came
    coming go goes going gone make makes made bring brings brought move moves switch switches switched
    transition transitions play plays photo photos picture pictures image images
""")
FUNCTION_WORDS = DETERMINERS | PREPOSITIONS | OTHER_ASKING_WORDS | set(GROUPS)
# After a determiner, these name a thing ("the sign") or describe one ("an open door").
ALSO_NOUNS = word_set("can leaves watch")
ALSO_MODIFIERS = word_set("open short long whole main")
ALSO_ACTIONS = word_set("jump jumps skip move moves play plays work write watching")  # after a person
# People and animals, whose actions in the present tense are taken to be those in the video.
ACTORS = word_set("""
    person people man men woman women boy girl child children kid kids baby guy lady player dog cat bird horse
""")
SPEAKERS = word_set("""
    he she they speaker speakers narrator presenter host voice man woman guy lady person people anyone anybody
    someone somebody words word something anything subject topic
""")
WRITTEN_THINGS = word_set("sign slide screen label title caption banner poster shirt board note written")
COLORS = word_set("black white gray red orange yellow green blue purple pink brown")
# A phrase with one of these is about the world in general, or about something that no frame can show.
NOT_A_THING = word_set("""
    usually normally typically generally best better worse cheaper easier why built invented born founded
    released filmed taken recorded way reason chance problem issue difference alternative risk plot story
    meaning message purpose idea sound music noise voice anything something nothing else wrong text word words
    subtitles captions code same another two three four five
""")
