CREATE TABLE public._ketl_files (
    id bigint NOT NULL,
    table_id bigint,
    table_name text,
    url text,
    path text,
    member text,
    sha256 text,
    size bigint,
    row_count bigint,
    loaded_at text,
    pipeline text,
    run text,
    code text,
    owner bigint,
    details text
);
CREATE TABLE public._ketl_rejects (
    table_id bigint,
    table_name text,
    file_id bigint,
    file text,
    line bigint,
    text text,
    reason text
);
CREATE TABLE public._ketl_rows_3022821fdb9d (
    id bigint,
    amount double precision,
    day date,
    note text,
    _ketl_file bigint
);
CREATE TABLE public._ketl_tables (
    id bigint NOT NULL,
    table_name text,
    format_version bigint,
    revision text,
    mode text,
    details text
);
CREATE TABLE public.appended (
    id bigint,
    amount double precision,
    day date,
    note text,
    _ketl_file bigint
);
CREATE TABLE public.combined (
    amount double precision,
    _ketl_file bigint
);
CREATE TABLE public.hooked (
    id bigint,
    amount double precision,
    day date,
    note text,
    gross double precision,
    _ketl_file bigint
);
CREATE TABLE public.merged (
    id bigint,
    amount double precision,
    day date,
    note text,
    _ketl_file bigint
);
CREATE TABLE public.rejecting (
    id bigint,
    _ketl_file bigint
);
CREATE TABLE public.replaced (
    id bigint,
    amount double precision,
    day date,
    note text,
    _ketl_file bigint
);
CREATE TABLE public.synced (
    id bigint,
    amount double precision,
    day date,
    note text,
    _ketl_file bigint
);
CREATE TABLE public.vanished (
    id bigint,
    _ketl_file bigint
);
INSERT INTO public._ketl_files VALUES (1459998318588629, 112728529990633, 'appended', 'in/a.csv', 'a.csv', '', 'e1af8a24331d7077f16dcefa4b6ed37b54c2b06fce398aad8722b2d75f57afaf', 42, 1, '2027-01-01T09:29:12.493+00:00', 'tables', '1879db384c3e', 'd5f0a0022e35d448', 5500501055815, '{"id": 1459998318588629, "source": "in/", "path": "a.csv", "member": "", "url": "in/a.csv", "meta": {}, "sha256": "e1af8a24331d7077f16dcefa4b6ed37b54c2b06fce398aad8722b2d75f57afaf", "size": 42, "code": "d5f0a0022e35d448", "selector": "", "pipeline": "tables", "origin": "@FOLDER@/in", "slot": "appended", "run": "1879db384c3e", "loaded_at": "2027-01-01T09:29:12.493+00:00", "rows": 1, "rejected": 0, "vanished": false}');
INSERT INTO public._ketl_files VALUES (699291302905813, 112728529990633, 'appended', 'in/b.csv', 'b.csv', '', 'f1d330a84892079976aa78d6f37c5ce06053c139452dff1fe39662091e557baa', 61, 2, '2027-01-01T09:29:12.493+00:00', 'tables', '1879db384c3e', 'd5f0a0022e35d448', 5500501055815, '{"id": 699291302905813, "source": "in/", "path": "b.csv", "member": "", "url": "in/b.csv", "meta": {}, "sha256": "f1d330a84892079976aa78d6f37c5ce06053c139452dff1fe39662091e557baa", "size": 61, "code": "d5f0a0022e35d448", "selector": "", "pipeline": "tables", "origin": "@FOLDER@/in", "slot": "appended", "run": "1879db384c3e", "loaded_at": "2027-01-01T09:29:12.493+00:00", "rows": 2, "rejected": 0, "vanished": false}');
INSERT INTO public._ketl_files VALUES (3167923264758174, 151018827279128, 'combined', 'in/b.csv', 'b.csv', '', 'f1d330a84892079976aa78d6f37c5ce06053c139452dff1fe39662091e557baa', 61, 0, '2027-01-01T09:29:12.540+00:00', 'tables', '1879db384c3e', 'aa9fa15080e57d90', 250288046339208, '{"id": 3167923264758174, "source": "in/", "path": "b.csv", "member": "", "url": "in/b.csv", "meta": {}, "sha256": "f1d330a84892079976aa78d6f37c5ce06053c139452dff1fe39662091e557baa", "size": 61, "code": "aa9fa15080e57d90", "selector": "", "pipeline": "tables", "origin": "@FOLDER@/in", "slot": "combined", "run": "1879db384c3e", "loaded_at": "2027-01-01T09:29:12.540+00:00", "rows": 0, "rejected": 0, "vanished": false}');
INSERT INTO public._ketl_files VALUES (2569871045853654, 205218956113177, 'hooked', 'in/b.csv', 'b.csv', '', 'f1d330a84892079976aa78d6f37c5ce06053c139452dff1fe39662091e557baa', 61, 2, '2027-01-01T09:29:12.576+00:00', 'tables', '1879db384c3e', '4dfe5731b08a2c1c', 43176569577800, '{"id": 2569871045853654, "source": "in/", "path": "b.csv", "member": "", "url": "in/b.csv", "meta": {}, "sha256": "f1d330a84892079976aa78d6f37c5ce06053c139452dff1fe39662091e557baa", "size": 61, "code": "4dfe5731b08a2c1c", "selector": "", "pipeline": "tables", "origin": "@FOLDER@/in", "slot": "hooked", "run": "1879db384c3e", "loaded_at": "2027-01-01T09:29:12.576+00:00", "rows": 2, "rejected": 0, "vanished": false}');
INSERT INTO public._ketl_files VALUES (1152406568587621, 52924770147229, 'merged', 'in/b.csv', 'b.csv', '', 'f1d330a84892079976aa78d6f37c5ce06053c139452dff1fe39662091e557baa', 61, 2, '2027-01-01T09:29:12.603+00:00', 'tables', '1879db384c3e', 'd5f0a0022e35d448', 67256466905324, '{"id": 1152406568587621, "source": "in/", "path": "b.csv", "member": "", "url": "in/b.csv", "meta": {}, "sha256": "f1d330a84892079976aa78d6f37c5ce06053c139452dff1fe39662091e557baa", "size": 61, "code": "d5f0a0022e35d448", "selector": "", "pipeline": "tables", "origin": "@FOLDER@/in", "slot": "merged", "run": "1879db384c3e", "loaded_at": "2027-01-01T09:29:12.603+00:00", "rows": 2, "rejected": 0, "vanished": false}');
INSERT INTO public._ketl_files VALUES (4106361926023396, 90580892989949, 'rejecting', 'bad/a.csv', 'a.csv', '', '3c6cede04b659d175729d1c69ed2202a629d304e9ab18de596ee9245bc92583e', 7, 1, '2027-01-01T09:29:12.656+00:00', 'tables', '1879db384c3e', '0c131d72c2e3e937', 187723270670066, '{"id": 4106361926023396, "source": "bad/", "path": "a.csv", "member": "", "url": "bad/a.csv", "meta": {}, "sha256": "3c6cede04b659d175729d1c69ed2202a629d304e9ab18de596ee9245bc92583e", "size": 7, "code": "0c131d72c2e3e937", "selector": "", "pipeline": "tables", "origin": "@FOLDER@/bad", "slot": "rejecting", "run": "1879db384c3e", "loaded_at": "2027-01-01T09:29:12.656+00:00", "rows": 1, "rejected": 1, "vanished": false}');
INSERT INTO public._ketl_files VALUES (2119531468373751, 21978341327945, 'replaced', 'in/b.csv', 'b.csv', '', 'f1d330a84892079976aa78d6f37c5ce06053c139452dff1fe39662091e557baa', 61, 2, '2027-01-01T09:29:12.685+00:00', 'tables', '1879db384c3e', 'd5f0a0022e35d448', 268932764691612, '{"id": 2119531468373751, "source": "in/", "path": "b.csv", "member": "", "url": "in/b.csv", "meta": {}, "sha256": "f1d330a84892079976aa78d6f37c5ce06053c139452dff1fe39662091e557baa", "size": 61, "code": "d5f0a0022e35d448", "selector": "", "pipeline": "tables", "origin": "@FOLDER@/in", "slot": "replaced", "run": "1879db384c3e", "loaded_at": "2027-01-01T09:29:12.685+00:00", "rows": 2, "rejected": 0, "vanished": false}');
INSERT INTO public._ketl_files VALUES (2016963129109534, 127551207569244, 'synced', 'in/b.csv', 'b.csv', '', 'f1d330a84892079976aa78d6f37c5ce06053c139452dff1fe39662091e557baa', 61, 2, '2027-01-01T09:29:12.712+00:00', 'tables', '1879db384c3e', 'd5f0a0022e35d448', 135927225198374, '{"id": 2016963129109534, "source": "in/", "path": "b.csv", "member": "", "url": "in/b.csv", "meta": {}, "sha256": "f1d330a84892079976aa78d6f37c5ce06053c139452dff1fe39662091e557baa", "size": 61, "code": "d5f0a0022e35d448", "selector": "", "pipeline": "tables", "origin": "@FOLDER@/in", "slot": "synced", "run": "1879db384c3e", "loaded_at": "2027-01-01T09:29:12.712+00:00", "rows": 2, "rejected": 0, "vanished": false}');
INSERT INTO public._ketl_files VALUES (2015922731960075, 252441792744540, 'vanished', 'gone/b.csv', 'b.csv', '', '4ece338a824893ad18a76a3173acce24b5e60addef0d55bf47ea13070ea88daa', 5, 1, '2027-01-01T09:29:12.743+00:00', 'tables', '1879db384c3e', 'd5f0a0022e35d448', 100174951002617, '{"id": 2015922731960075, "source": "gone/", "path": "b.csv", "member": "", "url": "gone/b.csv", "meta": {}, "sha256": "4ece338a824893ad18a76a3173acce24b5e60addef0d55bf47ea13070ea88daa", "size": 5, "code": "d5f0a0022e35d448", "selector": "", "pipeline": "tables", "origin": "@FOLDER@/gone", "slot": "vanished", "run": "1879db384c3e", "loaded_at": "2027-01-01T09:29:12.743+00:00", "rows": 1, "rejected": 0, "vanished": false}');
INSERT INTO public._ketl_files VALUES (1020400838366403, 112728529990633, 'appended', 'in/a.csv', 'a.csv', '', '09e80d0f676f8f51933957bf0d9e5ad786206a92ad71163b340f17637b558d12', 65, 2, '2027-01-01T09:29:13.006+00:00', 'tables', 'b5603c9c0399', 'd5f0a0022e35d448', 5500501055815, '{"id": 1020400838366403, "source": "in/", "path": "a.csv", "member": "", "url": "in/a.csv", "meta": {}, "sha256": "09e80d0f676f8f51933957bf0d9e5ad786206a92ad71163b340f17637b558d12", "size": 65, "code": "d5f0a0022e35d448", "selector": "", "pipeline": "tables", "origin": "@FOLDER@/in", "slot": "appended", "run": "b5603c9c0399", "loaded_at": "2027-01-01T09:29:13.006+00:00", "rows": 2, "rejected": 0, "vanished": false}');
INSERT INTO public._ketl_files VALUES (4283304719072805, 151018827279128, 'combined', 'in/a.csv', 'a.csv', '', '09e80d0f676f8f51933957bf0d9e5ad786206a92ad71163b340f17637b558d12', 65, 0, '2027-01-01T09:29:13.040+00:00', 'tables', 'b5603c9c0399', 'aa9fa15080e57d90', 250288046339208, '{"id": 4283304719072805, "source": "in/", "path": "a.csv", "member": "", "url": "in/a.csv", "meta": {}, "sha256": "09e80d0f676f8f51933957bf0d9e5ad786206a92ad71163b340f17637b558d12", "size": 65, "code": "aa9fa15080e57d90", "selector": "", "pipeline": "tables", "origin": "@FOLDER@/in", "slot": "combined", "run": "b5603c9c0399", "loaded_at": "2027-01-01T09:29:13.040+00:00", "rows": 0, "rejected": 0, "vanished": false}');
INSERT INTO public._ketl_files VALUES (3395401314472001, 151018827279128, 'combined', 'combine:319d5b532db9f4b5', 'combined', '', 'a486139bd29e9ccce254e1c3cbb1d3ee0d2db03ccbbfc732e3134eae2b6d823b', 126, 1, '2027-01-01T09:29:13.040+00:00', 'tables', 'b5603c9c0399', 'c2f71ed05d3215cd', 250288046339208, '{"id": 3395401314472001, "source": "combine:319d5b532db9f4b5", "path": "combined", "member": "", "url": "combine:319d5b532db9f4b5", "meta": {}, "sha256": "a486139bd29e9ccce254e1c3cbb1d3ee0d2db03ccbbfc732e3134eae2b6d823b", "size": 126, "code": "c2f71ed05d3215cd", "selector": "", "pipeline": "tables", "origin": "", "slot": "combined", "run": "b5603c9c0399", "loaded_at": "2027-01-01T09:29:13.040+00:00", "rows": 1, "rejected": 0, "vanished": false}');
INSERT INTO public._ketl_files VALUES (310984543471750, 205218956113177, 'hooked', 'in/a.csv', 'a.csv', '', '09e80d0f676f8f51933957bf0d9e5ad786206a92ad71163b340f17637b558d12', 65, 2, '2027-01-01T09:29:13.071+00:00', 'tables', 'b5603c9c0399', '4dfe5731b08a2c1c', 43176569577800, '{"id": 310984543471750, "source": "in/", "path": "a.csv", "member": "", "url": "in/a.csv", "meta": {}, "sha256": "09e80d0f676f8f51933957bf0d9e5ad786206a92ad71163b340f17637b558d12", "size": 65, "code": "4dfe5731b08a2c1c", "selector": "", "pipeline": "tables", "origin": "@FOLDER@/in", "slot": "hooked", "run": "b5603c9c0399", "loaded_at": "2027-01-01T09:29:13.071+00:00", "rows": 2, "rejected": 0, "vanished": false}');
INSERT INTO public._ketl_files VALUES (2307350661626263, 52924770147229, 'merged', 'in/a.csv', 'a.csv', '', '09e80d0f676f8f51933957bf0d9e5ad786206a92ad71163b340f17637b558d12', 65, 2, '2027-01-01T09:29:13.087+00:00', 'tables', 'b5603c9c0399', 'd5f0a0022e35d448', 67256466905324, '{"id": 2307350661626263, "source": "in/", "path": "a.csv", "member": "", "url": "in/a.csv", "meta": {}, "sha256": "09e80d0f676f8f51933957bf0d9e5ad786206a92ad71163b340f17637b558d12", "size": 65, "code": "d5f0a0022e35d448", "selector": "", "pipeline": "tables", "origin": "@FOLDER@/in", "slot": "merged", "run": "b5603c9c0399", "loaded_at": "2027-01-01T09:29:13.087+00:00", "rows": 2, "rejected": 0, "vanished": false}');
INSERT INTO public._ketl_files VALUES (3810827843251250, 21978341327945, 'replaced', 'in/a.csv', 'a.csv', '', '09e80d0f676f8f51933957bf0d9e5ad786206a92ad71163b340f17637b558d12', 65, 2, '2027-01-01T09:29:13.119+00:00', 'tables', 'b5603c9c0399', 'd5f0a0022e35d448', 268932764691612, '{"id": 3810827843251250, "source": "in/", "path": "a.csv", "member": "", "url": "in/a.csv", "meta": {}, "sha256": "09e80d0f676f8f51933957bf0d9e5ad786206a92ad71163b340f17637b558d12", "size": 65, "code": "d5f0a0022e35d448", "selector": "", "pipeline": "tables", "origin": "@FOLDER@/in", "slot": "replaced", "run": "b5603c9c0399", "loaded_at": "2027-01-01T09:29:13.119+00:00", "rows": 2, "rejected": 0, "vanished": false}');
INSERT INTO public._ketl_files VALUES (2681754894871602, 127551207569244, 'synced', 'in/a.csv', 'a.csv', '', '09e80d0f676f8f51933957bf0d9e5ad786206a92ad71163b340f17637b558d12', 65, 2, '2027-01-01T09:29:13.139+00:00', 'tables', 'b5603c9c0399', 'd5f0a0022e35d448', 135927225198374, '{"id": 2681754894871602, "source": "in/", "path": "a.csv", "member": "", "url": "in/a.csv", "meta": {}, "sha256": "09e80d0f676f8f51933957bf0d9e5ad786206a92ad71163b340f17637b558d12", "size": 65, "code": "d5f0a0022e35d448", "selector": "", "pipeline": "tables", "origin": "@FOLDER@/in", "slot": "synced", "run": "b5603c9c0399", "loaded_at": "2027-01-01T09:29:13.139+00:00", "rows": 2, "rejected": 0, "vanished": false}');
INSERT INTO public._ketl_files VALUES (3783794569183942, 252441792744540, 'vanished', 'gone/a.csv', 'a.csv', '', '7cde7fb64fd82bd152710cf238e017b9ab46c0592483edc067ba4f6c75fac108', 5, 1, '2027-01-01T09:29:12.743+00:00', 'tables', '1879db384c3e', 'd5f0a0022e35d448', 100174951002617, '{"id": 3783794569183942, "source": "gone/", "path": "a.csv", "member": "", "url": "gone/a.csv", "meta": {}, "sha256": "7cde7fb64fd82bd152710cf238e017b9ab46c0592483edc067ba4f6c75fac108", "size": 5, "code": "d5f0a0022e35d448", "selector": "", "pipeline": "tables", "origin": "@FOLDER@/gone", "slot": "vanished", "run": "1879db384c3e", "loaded_at": "2027-01-01T09:29:12.743+00:00", "rows": 1, "rejected": 0, "vanished": true}');
INSERT INTO public._ketl_rejects VALUES (90580892989949, 'rejecting', 4106361926023396, 'a.csv', 3, 'x', 'column ''id'' is declared to hold whole numbers, and ''x'' does not fit. Give the column another type in `dtypes`, or list it in `na_values` if it means missing.');
INSERT INTO public._ketl_rows_3022821fdb9d VALUES (2, 30.5, '2024-02-14', NULL, 1152406568587621);
INSERT INTO public._ketl_rows_3022821fdb9d VALUES (3, 40.5, '2024-02-15', 'it''s', 1152406568587621);
INSERT INTO public._ketl_rows_3022821fdb9d VALUES (1, 10.5, '2024-01-05', 'one', 2307350661626263);
INSERT INTO public._ketl_rows_3022821fdb9d VALUES (2, 20.25, '2024-01-09', 'Zoë', 2307350661626263);
INSERT INTO public._ketl_tables VALUES (205218956113177, 'hooked', 1, '456e84335a6d4ae0a7976bcf2b6141d2', 'sync', '{"name": "hooked", "rule": {"mode": "sync", "key": [], "order_by": [], "prefer": "greatest"}, "readings": {"97a99ee9293c1ca1": {"columns": {"amount": {"kind": "float", "digits": 0, "scale": 0, "formats": {",": ["."]}}, "day": {"kind": "date", "digits": 0, "scale": 0, "formats": {}}, "id": {"kind": "integer", "digits": 1, "scale": 0, "formats": {}}, "note": {"kind": "text", "digits": 0, "scale": 0, "formats": {}}}, "new": [], "strayed": []}}, "names": {"id": "id", "amount": "amount", "day": "day", "note": "note", "gross": "gross"}, "columns": {"id": ["integer", 1, 0, "bigint"], "amount": ["float", 0, 0, "double precision"], "day": ["date", 0, 0, "date"], "note": ["text", 0, 0, "text"], "gross": ["float", 0, 0, "double precision"]}, "hidden": []}');
INSERT INTO public._ketl_tables VALUES (21978341327945, 'replaced', 1, 'e7f113e616f44f8885117eea576ed88c', 'replace', '{"name": "replaced", "rule": {"mode": "replace", "key": [], "order_by": [], "prefer": "greatest"}, "readings": {"97a99ee9293c1ca1": {"columns": {"amount": {"kind": "float", "digits": 0, "scale": 0, "formats": {",": ["."]}}, "day": {"kind": "date", "digits": 0, "scale": 0, "formats": {}}, "id": {"kind": "integer", "digits": 1, "scale": 0, "formats": {}}, "note": {"kind": "text", "digits": 0, "scale": 0, "formats": {}}}, "new": [], "strayed": []}}, "names": {"id": "id", "amount": "amount", "day": "day", "note": "note"}, "columns": {"id": ["integer", 1, 0, "bigint"], "amount": ["float", 0, 0, "double precision"], "day": ["date", 0, 0, "date"], "note": ["text", 0, 0, "text"]}, "hidden": []}');
INSERT INTO public._ketl_tables VALUES (52924770147229, 'merged', 1, '1565367f28134fd1b03c29b622cdd495', 'merge', '{"name": "merged", "rule": {"mode": "merge", "key": ["id"], "order_by": ["day"], "prefer": "greatest"}, "readings": {"97a99ee9293c1ca1": {"columns": {"amount": {"kind": "float", "digits": 0, "scale": 0, "formats": {",": ["."]}}, "day": {"kind": "date", "digits": 0, "scale": 0, "formats": {}}, "id": {"kind": "integer", "digits": 1, "scale": 0, "formats": {}}, "note": {"kind": "text", "digits": 0, "scale": 0, "formats": {}}}, "new": [], "strayed": []}}, "names": {"id": "id", "amount": "amount", "day": "day", "note": "note"}, "columns": {"id": ["integer", 1, 0, "bigint"], "amount": ["float", 0, 0, "double precision"], "day": ["date", 0, 0, "date"], "note": ["text", 0, 0, "text"]}, "hidden": []}');
INSERT INTO public._ketl_tables VALUES (252441792744540, 'vanished', 1, 'd8986c03e67b430885d63bac1be9a552', 'sync', '{"name": "vanished", "rule": {"mode": "sync", "key": [], "order_by": [], "prefer": "greatest"}, "readings": {"97a99ee9293c1ca1": {"columns": {"id": {"kind": "integer", "digits": 1, "scale": 0, "formats": {}}}, "new": ["id"], "strayed": []}}, "names": {"id": "id"}, "columns": {"id": ["integer", 1, 0, "bigint"]}, "hidden": []}');
INSERT INTO public._ketl_tables VALUES (90580892989949, 'rejecting', 1, '321d74978c604f2aa960fbc7ea522594', 'sync', '{"name": "rejecting", "rule": {"mode": "sync", "key": [], "order_by": [], "prefer": "greatest"}, "readings": {"838dce4e3af0ec9f": {"columns": {"id": {"kind": "integer", "digits": 1, "scale": 0, "formats": {}}}, "new": [], "strayed": []}}, "names": {"id": "id"}, "columns": {"id": ["integer", 1, 0, "bigint"]}, "hidden": []}');
INSERT INTO public._ketl_tables VALUES (127551207569244, 'synced', 1, '3aff35394cfa4faab14a3519b7c4d7ea', 'sync', '{"name": "synced", "rule": {"mode": "sync", "key": [], "order_by": [], "prefer": "greatest"}, "readings": {"97a99ee9293c1ca1": {"columns": {"amount": {"kind": "float", "digits": 0, "scale": 0, "formats": {",": ["."]}}, "day": {"kind": "date", "digits": 0, "scale": 0, "formats": {}}, "id": {"kind": "integer", "digits": 1, "scale": 0, "formats": {}}, "note": {"kind": "text", "digits": 0, "scale": 0, "formats": {}}}, "new": [], "strayed": []}}, "names": {"id": "id", "amount": "amount", "day": "day", "note": "note"}, "columns": {"id": ["integer", 1, 0, "bigint"], "amount": ["float", 0, 0, "double precision"], "day": ["date", 0, 0, "date"], "note": ["text", 0, 0, "text"]}, "hidden": []}');
INSERT INTO public._ketl_tables VALUES (151018827279128, 'combined', 1, '35fe1e29536e4308884c10590289c397', 'sync', '{"name": "combined", "rule": {"mode": "sync", "key": [], "order_by": [], "prefer": "greatest"}, "readings": {"97a99ee9293c1ca1": {"columns": {"amount": {"kind": "float", "digits": 0, "scale": 0, "formats": {",": ["."]}}, "day": {"kind": "date", "digits": 0, "scale": 0, "formats": {}}, "id": {"kind": "integer", "digits": 1, "scale": 0, "formats": {}}, "note": {"kind": "text", "digits": 0, "scale": 0, "formats": {}}}, "new": [], "strayed": []}}, "names": {"amount": "amount"}, "columns": {"amount": ["float", 0, 0, "double precision"]}, "hidden": []}');
INSERT INTO public._ketl_tables VALUES (112728529990633, 'appended', 1, 'bf59f0fb4b194a4f9765edafc08f2ee7', 'append', '{"name": "appended", "rule": {"mode": "append", "key": [], "order_by": [], "prefer": "greatest"}, "readings": {"97a99ee9293c1ca1": {"columns": {"amount": {"kind": "float", "digits": 0, "scale": 0, "formats": {",": ["."]}}, "day": {"kind": "date", "digits": 0, "scale": 0, "formats": {}}, "id": {"kind": "integer", "digits": 1, "scale": 0, "formats": {}}, "note": {"kind": "text", "digits": 0, "scale": 0, "formats": {}}}, "new": [], "strayed": []}}, "names": {"id": "id", "amount": "amount", "day": "day", "note": "note"}, "columns": {"id": ["integer", 1, 0, "bigint"], "amount": ["float", 0, 0, "double precision"], "day": ["date", 0, 0, "date"], "note": ["text", 0, 0, "text"]}, "hidden": []}');
INSERT INTO public.appended VALUES (1, 5.5, '2024-01-01', 'first', 1459998318588629);
INSERT INTO public.appended VALUES (2, 30.5, '2024-02-14', NULL, 699291302905813);
INSERT INTO public.appended VALUES (3, 40.5, '2024-02-15', 'it''s', 699291302905813);
INSERT INTO public.appended VALUES (1, 10.5, '2024-01-05', 'one', 1020400838366403);
INSERT INTO public.appended VALUES (2, 20.25, '2024-01-09', 'Zoë', 1020400838366403);
INSERT INTO public.combined VALUES (101.75, 3395401314472001);
INSERT INTO public.hooked VALUES (2, 30.5, '2024-02-14', NULL, 61, 2569871045853654);
INSERT INTO public.hooked VALUES (3, 40.5, '2024-02-15', 'it''s', 81, 2569871045853654);
INSERT INTO public.hooked VALUES (1, 10.5, '2024-01-05', 'one', 21, 310984543471750);
INSERT INTO public.hooked VALUES (2, 20.25, '2024-01-09', 'Zoë', 40.5, 310984543471750);
INSERT INTO public.merged VALUES (3, 40.5, '2024-02-15', 'it''s', 1152406568587621);
INSERT INTO public.merged VALUES (1, 10.5, '2024-01-05', 'one', 2307350661626263);
INSERT INTO public.merged VALUES (2, 30.5, '2024-02-14', NULL, 1152406568587621);
INSERT INTO public.rejecting VALUES (1, 4106361926023396);
INSERT INTO public.replaced VALUES (2, 30.5, '2024-02-14', NULL, 2119531468373751);
INSERT INTO public.replaced VALUES (3, 40.5, '2024-02-15', 'it''s', 2119531468373751);
INSERT INTO public.replaced VALUES (1, 10.5, '2024-01-05', 'one', 3810827843251250);
INSERT INTO public.replaced VALUES (2, 20.25, '2024-01-09', 'Zoë', 3810827843251250);
INSERT INTO public.synced VALUES (2, 30.5, '2024-02-14', NULL, 2016963129109534);
INSERT INTO public.synced VALUES (3, 40.5, '2024-02-15', 'it''s', 2016963129109534);
INSERT INTO public.synced VALUES (1, 10.5, '2024-01-05', 'one', 2681754894871602);
INSERT INTO public.synced VALUES (2, 20.25, '2024-01-09', 'Zoë', 2681754894871602);
INSERT INTO public.vanished VALUES (1, 3783794569183942);
INSERT INTO public.vanished VALUES (2, 2015922731960075);
ALTER TABLE ONLY public._ketl_files
    ADD CONSTRAINT _ketl_files_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public._ketl_tables
    ADD CONSTRAINT _ketl_tables_pkey PRIMARY KEY (id);
CREATE INDEX _ketl_files_index ON public._ketl_files USING btree (table_id);
CREATE INDEX _ketl_index_0ff519df7c1f446c ON public.merged USING btree (id);
CREATE INDEX _ketl_index_163101328d024f65 ON public.replaced USING btree (_ketl_file);
CREATE INDEX _ketl_index_1d28982f2ba34ac9 ON public.rejecting USING btree (_ketl_file);
CREATE INDEX _ketl_index_25c280574ccd49ef ON public.combined USING btree (_ketl_file);
CREATE INDEX _ketl_index_37d9685a730b4436 ON public.merged USING btree (_ketl_file);
CREATE INDEX _ketl_index_3fc8c0ed2b3945c9 ON public._ketl_rows_3022821fdb9d USING btree (_ketl_file);
CREATE INDEX _ketl_index_59b3357296804131 ON public._ketl_rows_3022821fdb9d USING btree (id);
CREATE INDEX _ketl_index_b13e250c9432424c ON public.hooked USING btree (_ketl_file);
CREATE INDEX _ketl_index_bc991890029f426b ON public.synced USING btree (_ketl_file);
CREATE INDEX _ketl_index_bde51a60b21d4ccb ON public.appended USING btree (_ketl_file);
CREATE INDEX _ketl_index_f710537402484c27 ON public.vanished USING btree (_ketl_file);
CREATE INDEX _ketl_rejects_index ON public._ketl_rejects USING btree (table_id, file_id);
