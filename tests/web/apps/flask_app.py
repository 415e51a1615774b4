import work
from flask import Flask

from selfprof.contrib.flask import Profiler

app = Flask(__name__)
Profiler(app)

app.add_url_rule("/ping", "ping", lambda: work.receipt(0))
app.add_url_rule("/light", "light", work.light)
app.add_url_rule("/heavy/<id>", "heavy", lambda id: work.heavy())
app.add_url_rule("/stream", "stream", lambda: work.stream())
app.add_url_rule("/nap", "nap", work.nap)
app.add_url_rule("/leak", "leak", work.leak)
