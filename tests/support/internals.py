"""Accessors for the private attributes of a Chat that tests inspect."""


def services_of(chat):
    return chat._services


def catalog_of(chat):
    return chat._catalog


def track_of(chat, source, video):
    return catalog_of(chat).sources[source].track(video)
