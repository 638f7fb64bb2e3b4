-- Only the columns that foreign keys need. ketl adds the others.
CREATE TABLE stops (stop_id TEXT PRIMARY KEY);
CREATE TABLE routes (route_id TEXT PRIMARY KEY);
CREATE TABLE trips (trip_id TEXT PRIMARY KEY, route_id TEXT REFERENCES routes);
CREATE TABLE stop_times (trip_id TEXT REFERENCES trips, stop_id TEXT REFERENCES stops);

-- This table is not in the feed, and must outlive each new version of it.
CREATE TABLE shelters (stop_id TEXT REFERENCES stops ON DELETE CASCADE, built INTEGER);
