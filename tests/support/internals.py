"""The private parts of a Chat that tests look at."""


def services_of(chat):
    return chat._services


def catalog_of(chat):
    return chat._catalog


def track_of(chat, source, video):
    return catalog_of(chat).sources[source].track(video)
