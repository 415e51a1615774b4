"""pprof's profile.proto.

schema            declares the messages
writer, reader    convert between them and ProfileData
memory, requests  keep resident memory and the counts of requests in comments
"""
