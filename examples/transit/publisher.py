"""Write version 1 or 2 of a made-up transit feed to feed.zip."""

import csv
import io
import sys
import zipfile

# In version 2 the harbour line closes, the market is renamed, and a line to the airport opens.
STOPS = {
    1: {"CEN": "Central", "MKT": "Market", "HRB": "Harbour", "UNI": "University"},
    2: {"CEN": "Central", "MKT": "Old Market", "AIR": "Airport", "UNI": "University"},
}
ROUTES = {
    1: {"red": ["CEN", "MKT", "UNI"], "blue": ["CEN", "HRB"]},
    2: {"red": ["CEN", "MKT", "UNI"], "green": ["MKT", "CEN", "AIR"]},
}


def publish(version):
    routes = ROUTES[version]
    trips = [(f"{route}-{hour}", route, hour) for route in routes for hour in range(6, 22)]
    calls = [
        (trip, place, stop, f"{hour:02}:{10 * place:02}:00")
        for trip, route, hour in trips
        for place, stop in enumerate(routes[route], 1)
    ]
    members = {
        "stops": [("stop_id", "stop_name"), *STOPS[version].items()],
        "routes": [("route_id", "route_name"), *((id, f"{id.title()} line") for id in routes)],
        "trips": [("trip_id", "route_id"), *(trip[:2] for trip in trips)],
        "stop_times": [("trip_id", "stop_sequence", "stop_id", "departure_time"), *calls],
    }
    with zipfile.ZipFile("feed.zip", "w") as feed:
        for name, rows in members.items():
            csv.writer(text := io.StringIO()).writerows(rows)
            feed.writestr(f"{name}.txt", text.getvalue())


if __name__ == "__main__":
    publish(int(sys.argv[1]))
