CREATE TABLE `_ketl_files` (
  `id` bigint(20) NOT NULL COMMENT 'ketl integer',
  `table_id` bigint(20) DEFAULT NULL COMMENT 'ketl integer',
  `table_name` longtext CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin DEFAULT NULL COMMENT 'ketl text',
  `url` longtext CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin DEFAULT NULL COMMENT 'ketl text',
  `path` longtext CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin DEFAULT NULL COMMENT 'ketl text',
  `member` longtext CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin DEFAULT NULL COMMENT 'ketl text',
  `sha256` longtext CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin DEFAULT NULL COMMENT 'ketl text',
  `size` bigint(20) DEFAULT NULL COMMENT 'ketl integer',
  `row_count` bigint(20) DEFAULT NULL COMMENT 'ketl integer',
  `loaded_at` longtext CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin DEFAULT NULL COMMENT 'ketl text',
  `pipeline` longtext CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin DEFAULT NULL COMMENT 'ketl text',
  `run` longtext CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin DEFAULT NULL COMMENT 'ketl text',
  `code` longtext CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin DEFAULT NULL COMMENT 'ketl text',
  `owner` bigint(20) DEFAULT NULL COMMENT 'ketl integer',
  `details` longtext CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin DEFAULT NULL COMMENT 'ketl text',
  PRIMARY KEY (`id`),
  KEY `_ketl_files_index` (`table_id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO `_ketl_files` VALUES (310984543471750,205218956113177,'hooked','in/a.csv','a.csv','','09e80d0f676f8f51933957bf0d9e5ad786206a92ad71163b340f17637b558d12',65,2,'2027-01-01T09:29:14.672+00:00','tables','4fce8077f31b','4dfe5731b08a2c1c',43176569577800,'{\"id\": 310984543471750, \"source\": \"in/\", \"path\": \"a.csv\", \"member\": \"\", \"url\": \"in/a.csv\", \"meta\": {}, \"sha256\": \"09e80d0f676f8f51933957bf0d9e5ad786206a92ad71163b340f17637b558d12\", \"size\": 65, \"code\": \"4dfe5731b08a2c1c\", \"selector\": \"\", \"pipeline\": \"tables\", \"origin\": \"@FOLDER@/in\", \"slot\": \"hooked\", \"run\": \"4fce8077f31b\", \"loaded_at\": \"2027-01-01T09:29:14.672+00:00\", \"rows\": 2, \"rejected\": 0, \"vanished\": false}');
INSERT INTO `_ketl_files` VALUES (699291302905813,112728529990633,'appended','in/b.csv','b.csv','','f1d330a84892079976aa78d6f37c5ce06053c139452dff1fe39662091e557baa',61,2,'2027-01-01T09:29:13.830+00:00','tables','13894ae56ddf','d5f0a0022e35d448',5500501055815,'{\"id\": 699291302905813, \"source\": \"in/\", \"path\": \"b.csv\", \"member\": \"\", \"url\": \"in/b.csv\", \"meta\": {}, \"sha256\": \"f1d330a84892079976aa78d6f37c5ce06053c139452dff1fe39662091e557baa\", \"size\": 61, \"code\": \"d5f0a0022e35d448\", \"selector\": \"\", \"pipeline\": \"tables\", \"origin\": \"@FOLDER@/in\", \"slot\": \"appended\", \"run\": \"13894ae56ddf\", \"loaded_at\": \"2027-01-01T09:29:13.830+00:00\", \"rows\": 2, \"rejected\": 0, \"vanished\": false}');
INSERT INTO `_ketl_files` VALUES (1020400838366403,112728529990633,'appended','in/a.csv','a.csv','','09e80d0f676f8f51933957bf0d9e5ad786206a92ad71163b340f17637b558d12',65,2,'2027-01-01T09:29:14.614+00:00','tables','4fce8077f31b','d5f0a0022e35d448',5500501055815,'{\"id\": 1020400838366403, \"source\": \"in/\", \"path\": \"a.csv\", \"member\": \"\", \"url\": \"in/a.csv\", \"meta\": {}, \"sha256\": \"09e80d0f676f8f51933957bf0d9e5ad786206a92ad71163b340f17637b558d12\", \"size\": 65, \"code\": \"d5f0a0022e35d448\", \"selector\": \"\", \"pipeline\": \"tables\", \"origin\": \"@FOLDER@/in\", \"slot\": \"appended\", \"run\": \"4fce8077f31b\", \"loaded_at\": \"2027-01-01T09:29:14.614+00:00\", \"rows\": 2, \"rejected\": 0, \"vanished\": false}');
INSERT INTO `_ketl_files` VALUES (1152406568587621,52924770147229,'merged','in/b.csv','b.csv','','f1d330a84892079976aa78d6f37c5ce06053c139452dff1fe39662091e557baa',61,2,'2027-01-01T09:29:13.976+00:00','tables','13894ae56ddf','d5f0a0022e35d448',67256466905324,'{\"id\": 1152406568587621, \"source\": \"in/\", \"path\": \"b.csv\", \"member\": \"\", \"url\": \"in/b.csv\", \"meta\": {}, \"sha256\": \"f1d330a84892079976aa78d6f37c5ce06053c139452dff1fe39662091e557baa\", \"size\": 61, \"code\": \"d5f0a0022e35d448\", \"selector\": \"\", \"pipeline\": \"tables\", \"origin\": \"@FOLDER@/in\", \"slot\": \"merged\", \"run\": \"13894ae56ddf\", \"loaded_at\": \"2027-01-01T09:29:13.976+00:00\", \"rows\": 2, \"rejected\": 0, \"vanished\": false}');
INSERT INTO `_ketl_files` VALUES (1459998318588629,112728529990633,'appended','in/a.csv','a.csv','','e1af8a24331d7077f16dcefa4b6ed37b54c2b06fce398aad8722b2d75f57afaf',42,1,'2027-01-01T09:29:13.830+00:00','tables','13894ae56ddf','d5f0a0022e35d448',5500501055815,'{\"id\": 1459998318588629, \"source\": \"in/\", \"path\": \"a.csv\", \"member\": \"\", \"url\": \"in/a.csv\", \"meta\": {}, \"sha256\": \"e1af8a24331d7077f16dcefa4b6ed37b54c2b06fce398aad8722b2d75f57afaf\", \"size\": 42, \"code\": \"d5f0a0022e35d448\", \"selector\": \"\", \"pipeline\": \"tables\", \"origin\": \"@FOLDER@/in\", \"slot\": \"appended\", \"run\": \"13894ae56ddf\", \"loaded_at\": \"2027-01-01T09:29:13.830+00:00\", \"rows\": 1, \"rejected\": 0, \"vanished\": false}');
INSERT INTO `_ketl_files` VALUES (2015922731960075,252441792744540,'vanished','gone/b.csv','b.csv','','4ece338a824893ad18a76a3173acce24b5e60addef0d55bf47ea13070ea88daa',5,1,'2027-01-01T09:29:14.129+00:00','tables','13894ae56ddf','d5f0a0022e35d448',100174951002617,'{\"id\": 2015922731960075, \"source\": \"gone/\", \"path\": \"b.csv\", \"member\": \"\", \"url\": \"gone/b.csv\", \"meta\": {}, \"sha256\": \"4ece338a824893ad18a76a3173acce24b5e60addef0d55bf47ea13070ea88daa\", \"size\": 5, \"code\": \"d5f0a0022e35d448\", \"selector\": \"\", \"pipeline\": \"tables\", \"origin\": \"@FOLDER@/gone\", \"slot\": \"vanished\", \"run\": \"13894ae56ddf\", \"loaded_at\": \"2027-01-01T09:29:14.129+00:00\", \"rows\": 1, \"rejected\": 0, \"vanished\": false}');
INSERT INTO `_ketl_files` VALUES (2016963129109534,127551207569244,'synced','in/b.csv','b.csv','','f1d330a84892079976aa78d6f37c5ce06053c139452dff1fe39662091e557baa',61,2,'2027-01-01T09:29:14.096+00:00','tables','13894ae56ddf','d5f0a0022e35d448',135927225198374,'{\"id\": 2016963129109534, \"source\": \"in/\", \"path\": \"b.csv\", \"member\": \"\", \"url\": \"in/b.csv\", \"meta\": {}, \"sha256\": \"f1d330a84892079976aa78d6f37c5ce06053c139452dff1fe39662091e557baa\", \"size\": 61, \"code\": \"d5f0a0022e35d448\", \"selector\": \"\", \"pipeline\": \"tables\", \"origin\": \"@FOLDER@/in\", \"slot\": \"synced\", \"run\": \"13894ae56ddf\", \"loaded_at\": \"2027-01-01T09:29:14.096+00:00\", \"rows\": 2, \"rejected\": 0, \"vanished\": false}');
INSERT INTO `_ketl_files` VALUES (2119531468373751,21978341327945,'replaced','in/b.csv','b.csv','','f1d330a84892079976aa78d6f37c5ce06053c139452dff1fe39662091e557baa',61,2,'2027-01-01T09:29:14.066+00:00','tables','13894ae56ddf','d5f0a0022e35d448',268932764691612,'{\"id\": 2119531468373751, \"source\": \"in/\", \"path\": \"b.csv\", \"member\": \"\", \"url\": \"in/b.csv\", \"meta\": {}, \"sha256\": \"f1d330a84892079976aa78d6f37c5ce06053c139452dff1fe39662091e557baa\", \"size\": 61, \"code\": \"d5f0a0022e35d448\", \"selector\": \"\", \"pipeline\": \"tables\", \"origin\": \"@FOLDER@/in\", \"slot\": \"replaced\", \"run\": \"13894ae56ddf\", \"loaded_at\": \"2027-01-01T09:29:14.066+00:00\", \"rows\": 2, \"rejected\": 0, \"vanished\": false}');
INSERT INTO `_ketl_files` VALUES (2307350661626263,52924770147229,'merged','in/a.csv','a.csv','','09e80d0f676f8f51933957bf0d9e5ad786206a92ad71163b340f17637b558d12',65,2,'2027-01-01T09:29:14.683+00:00','tables','4fce8077f31b','d5f0a0022e35d448',67256466905324,'{\"id\": 2307350661626263, \"source\": \"in/\", \"path\": \"a.csv\", \"member\": \"\", \"url\": \"in/a.csv\", \"meta\": {}, \"sha256\": \"09e80d0f676f8f51933957bf0d9e5ad786206a92ad71163b340f17637b558d12\", \"size\": 65, \"code\": \"d5f0a0022e35d448\", \"selector\": \"\", \"pipeline\": \"tables\", \"origin\": \"@FOLDER@/in\", \"slot\": \"merged\", \"run\": \"4fce8077f31b\", \"loaded_at\": \"2027-01-01T09:29:14.683+00:00\", \"rows\": 2, \"rejected\": 0, \"vanished\": false}');
INSERT INTO `_ketl_files` VALUES (2569871045853654,205218956113177,'hooked','in/b.csv','b.csv','','f1d330a84892079976aa78d6f37c5ce06053c139452dff1fe39662091e557baa',61,2,'2027-01-01T09:29:13.942+00:00','tables','13894ae56ddf','4dfe5731b08a2c1c',43176569577800,'{\"id\": 2569871045853654, \"source\": \"in/\", \"path\": \"b.csv\", \"member\": \"\", \"url\": \"in/b.csv\", \"meta\": {}, \"sha256\": \"f1d330a84892079976aa78d6f37c5ce06053c139452dff1fe39662091e557baa\", \"size\": 61, \"code\": \"4dfe5731b08a2c1c\", \"selector\": \"\", \"pipeline\": \"tables\", \"origin\": \"@FOLDER@/in\", \"slot\": \"hooked\", \"run\": \"13894ae56ddf\", \"loaded_at\": \"2027-01-01T09:29:13.942+00:00\", \"rows\": 2, \"rejected\": 0, \"vanished\": false}');
INSERT INTO `_ketl_files` VALUES (2681754894871602,127551207569244,'synced','in/a.csv','a.csv','','09e80d0f676f8f51933957bf0d9e5ad786206a92ad71163b340f17637b558d12',65,2,'2027-01-01T09:29:14.719+00:00','tables','4fce8077f31b','d5f0a0022e35d448',135927225198374,'{\"id\": 2681754894871602, \"source\": \"in/\", \"path\": \"a.csv\", \"member\": \"\", \"url\": \"in/a.csv\", \"meta\": {}, \"sha256\": \"09e80d0f676f8f51933957bf0d9e5ad786206a92ad71163b340f17637b558d12\", \"size\": 65, \"code\": \"d5f0a0022e35d448\", \"selector\": \"\", \"pipeline\": \"tables\", \"origin\": \"@FOLDER@/in\", \"slot\": \"synced\", \"run\": \"4fce8077f31b\", \"loaded_at\": \"2027-01-01T09:29:14.719+00:00\", \"rows\": 2, \"rejected\": 0, \"vanished\": false}');
INSERT INTO `_ketl_files` VALUES (3167923264758174,151018827279128,'combined','in/b.csv','b.csv','','f1d330a84892079976aa78d6f37c5ce06053c139452dff1fe39662091e557baa',61,0,'2027-01-01T09:29:13.898+00:00','tables','13894ae56ddf','aa9fa15080e57d90',250288046339208,'{\"id\": 3167923264758174, \"source\": \"in/\", \"path\": \"b.csv\", \"member\": \"\", \"url\": \"in/b.csv\", \"meta\": {}, \"sha256\": \"f1d330a84892079976aa78d6f37c5ce06053c139452dff1fe39662091e557baa\", \"size\": 61, \"code\": \"aa9fa15080e57d90\", \"selector\": \"\", \"pipeline\": \"tables\", \"origin\": \"@FOLDER@/in\", \"slot\": \"combined\", \"run\": \"13894ae56ddf\", \"loaded_at\": \"2027-01-01T09:29:13.898+00:00\", \"rows\": 0, \"rejected\": 0, \"vanished\": false}');
INSERT INTO `_ketl_files` VALUES (3395401314472001,151018827279128,'combined','combine:319d5b532db9f4b5','combined','','a486139bd29e9ccce254e1c3cbb1d3ee0d2db03ccbbfc732e3134eae2b6d823b',126,1,'2027-01-01T09:29:14.650+00:00','tables','4fce8077f31b','c2f71ed05d3215cd',250288046339208,'{\"id\": 3395401314472001, \"source\": \"combine:319d5b532db9f4b5\", \"path\": \"combined\", \"member\": \"\", \"url\": \"combine:319d5b532db9f4b5\", \"meta\": {}, \"sha256\": \"a486139bd29e9ccce254e1c3cbb1d3ee0d2db03ccbbfc732e3134eae2b6d823b\", \"size\": 126, \"code\": \"c2f71ed05d3215cd\", \"selector\": \"\", \"pipeline\": \"tables\", \"origin\": \"\", \"slot\": \"combined\", \"run\": \"4fce8077f31b\", \"loaded_at\": \"2027-01-01T09:29:14.650+00:00\", \"rows\": 1, \"rejected\": 0, \"vanished\": false}');
INSERT INTO `_ketl_files` VALUES (3783794569183942,252441792744540,'vanished','gone/a.csv','a.csv','','7cde7fb64fd82bd152710cf238e017b9ab46c0592483edc067ba4f6c75fac108',5,1,'2027-01-01T09:29:14.129+00:00','tables','13894ae56ddf','d5f0a0022e35d448',100174951002617,'{\"id\": 3783794569183942, \"source\": \"gone/\", \"path\": \"a.csv\", \"member\": \"\", \"url\": \"gone/a.csv\", \"meta\": {}, \"sha256\": \"7cde7fb64fd82bd152710cf238e017b9ab46c0592483edc067ba4f6c75fac108\", \"size\": 5, \"code\": \"d5f0a0022e35d448\", \"selector\": \"\", \"pipeline\": \"tables\", \"origin\": \"@FOLDER@/gone\", \"slot\": \"vanished\", \"run\": \"13894ae56ddf\", \"loaded_at\": \"2027-01-01T09:29:14.129+00:00\", \"rows\": 1, \"rejected\": 0, \"vanished\": true}');
INSERT INTO `_ketl_files` VALUES (3810827843251250,21978341327945,'replaced','in/a.csv','a.csv','','09e80d0f676f8f51933957bf0d9e5ad786206a92ad71163b340f17637b558d12',65,2,'2027-01-01T09:29:14.706+00:00','tables','4fce8077f31b','d5f0a0022e35d448',268932764691612,'{\"id\": 3810827843251250, \"source\": \"in/\", \"path\": \"a.csv\", \"member\": \"\", \"url\": \"in/a.csv\", \"meta\": {}, \"sha256\": \"09e80d0f676f8f51933957bf0d9e5ad786206a92ad71163b340f17637b558d12\", \"size\": 65, \"code\": \"d5f0a0022e35d448\", \"selector\": \"\", \"pipeline\": \"tables\", \"origin\": \"@FOLDER@/in\", \"slot\": \"replaced\", \"run\": \"4fce8077f31b\", \"loaded_at\": \"2027-01-01T09:29:14.706+00:00\", \"rows\": 2, \"rejected\": 0, \"vanished\": false}');
INSERT INTO `_ketl_files` VALUES (4106361926023396,90580892989949,'rejecting','bad/a.csv','a.csv','','3c6cede04b659d175729d1c69ed2202a629d304e9ab18de596ee9245bc92583e',7,1,'2027-01-01T09:29:14.034+00:00','tables','13894ae56ddf','0c131d72c2e3e937',187723270670066,'{\"id\": 4106361926023396, \"source\": \"bad/\", \"path\": \"a.csv\", \"member\": \"\", \"url\": \"bad/a.csv\", \"meta\": {}, \"sha256\": \"3c6cede04b659d175729d1c69ed2202a629d304e9ab18de596ee9245bc92583e\", \"size\": 7, \"code\": \"0c131d72c2e3e937\", \"selector\": \"\", \"pipeline\": \"tables\", \"origin\": \"@FOLDER@/bad\", \"slot\": \"rejecting\", \"run\": \"13894ae56ddf\", \"loaded_at\": \"2027-01-01T09:29:14.034+00:00\", \"rows\": 1, \"rejected\": 1, \"vanished\": false}');
INSERT INTO `_ketl_files` VALUES (4283304719072805,151018827279128,'combined','in/a.csv','a.csv','','09e80d0f676f8f51933957bf0d9e5ad786206a92ad71163b340f17637b558d12',65,0,'2027-01-01T09:29:14.650+00:00','tables','4fce8077f31b','aa9fa15080e57d90',250288046339208,'{\"id\": 4283304719072805, \"source\": \"in/\", \"path\": \"a.csv\", \"member\": \"\", \"url\": \"in/a.csv\", \"meta\": {}, \"sha256\": \"09e80d0f676f8f51933957bf0d9e5ad786206a92ad71163b340f17637b558d12\", \"size\": 65, \"code\": \"aa9fa15080e57d90\", \"selector\": \"\", \"pipeline\": \"tables\", \"origin\": \"@FOLDER@/in\", \"slot\": \"combined\", \"run\": \"4fce8077f31b\", \"loaded_at\": \"2027-01-01T09:29:14.650+00:00\", \"rows\": 0, \"rejected\": 0, \"vanished\": false}');
CREATE TABLE `_ketl_rejects` (
  `table_id` bigint(20) DEFAULT NULL COMMENT 'ketl integer',
  `table_name` longtext CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin DEFAULT NULL COMMENT 'ketl text',
  `file_id` bigint(20) DEFAULT NULL COMMENT 'ketl integer',
  `file` longtext CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin DEFAULT NULL COMMENT 'ketl text',
  `line` bigint(20) DEFAULT NULL COMMENT 'ketl integer',
  `text` longtext CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin DEFAULT NULL COMMENT 'ketl text',
  `reason` longtext CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin DEFAULT NULL COMMENT 'ketl text',
  KEY `_ketl_rejects_index` (`table_id`,`file_id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO `_ketl_rejects` VALUES (90580892989949,'rejecting',4106361926023396,'a.csv',3,'x','column \'id\' is declared to hold whole numbers, and \'x\' does not fit. Give the column another type in `dtypes`, or list it in `na_values` if it means missing.');
CREATE TABLE `_ketl_rows_3022821fdb9d` (
  `id` bigint(20) DEFAULT NULL COMMENT 'ketl integer',
  `amount` double DEFAULT NULL COMMENT 'ketl float',
  `day` date DEFAULT NULL COMMENT 'ketl date',
  `note` longtext CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin DEFAULT NULL COMMENT 'ketl text',
  `_ketl_file` bigint(20) DEFAULT NULL COMMENT 'ketl integer',
  KEY `_ketl_index_dbcc99a0c4c9429b` (`_ketl_file`),
  KEY `_ketl_index_ee723da4e1424e5c` (`id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO `_ketl_rows_3022821fdb9d` VALUES (2,30.5,'2024-02-14',NULL,1152406568587621);
INSERT INTO `_ketl_rows_3022821fdb9d` VALUES (3,40.5,'2024-02-15','it\'s',1152406568587621);
INSERT INTO `_ketl_rows_3022821fdb9d` VALUES (1,10.5,'2024-01-05','one',2307350661626263);
INSERT INTO `_ketl_rows_3022821fdb9d` VALUES (2,20.25,'2024-01-09','Zoë',2307350661626263);
CREATE TABLE `_ketl_tables` (
  `id` bigint(20) NOT NULL COMMENT 'ketl integer',
  `table_name` longtext CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin DEFAULT NULL COMMENT 'ketl text',
  `format_version` bigint(20) DEFAULT NULL COMMENT 'ketl integer',
  `revision` longtext CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin DEFAULT NULL COMMENT 'ketl text',
  `mode` longtext CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin DEFAULT NULL COMMENT 'ketl text',
  `details` longtext CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin DEFAULT NULL COMMENT 'ketl text',
  PRIMARY KEY (`id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO `_ketl_tables` VALUES (21978341327945,'replaced',1,'c9f063e7ffb74e12b8759a54fe578e71','replace','{\"name\": \"replaced\", \"rule\": {\"mode\": \"replace\", \"key\": [], \"order_by\": [], \"prefer\": \"greatest\"}, \"readings\": {\"97a99ee9293c1ca1\": {\"columns\": {\"amount\": {\"kind\": \"float\", \"digits\": 0, \"scale\": 0, \"formats\": {\",\": [\".\"]}}, \"day\": {\"kind\": \"date\", \"digits\": 0, \"scale\": 0, \"formats\": {}}, \"id\": {\"kind\": \"integer\", \"digits\": 1, \"scale\": 0, \"formats\": {}}, \"note\": {\"kind\": \"text\", \"digits\": 0, \"scale\": 0, \"formats\": {}}}, \"new\": [], \"strayed\": []}}, \"names\": {\"id\": \"id\", \"amount\": \"amount\", \"day\": \"day\", \"note\": \"note\"}, \"columns\": {\"id\": [\"integer\", 1, 0, \"bigint(20)\"], \"amount\": [\"float\", 0, 0, \"double\"], \"day\": [\"date\", 0, 0, \"date\"], \"note\": [\"text\", 0, 0, \"longtext COLLATE utf8mb4_nopad_bin\"]}, \"hidden\": []}');
INSERT INTO `_ketl_tables` VALUES (52924770147229,'merged',1,'3f550e9d4d944033960b38aa7ab1fc63','merge','{\"name\": \"merged\", \"rule\": {\"mode\": \"merge\", \"key\": [\"id\"], \"order_by\": [\"day\"], \"prefer\": \"greatest\"}, \"readings\": {\"97a99ee9293c1ca1\": {\"columns\": {\"amount\": {\"kind\": \"float\", \"digits\": 0, \"scale\": 0, \"formats\": {\",\": [\".\"]}}, \"day\": {\"kind\": \"date\", \"digits\": 0, \"scale\": 0, \"formats\": {}}, \"id\": {\"kind\": \"integer\", \"digits\": 1, \"scale\": 0, \"formats\": {}}, \"note\": {\"kind\": \"text\", \"digits\": 0, \"scale\": 0, \"formats\": {}}}, \"new\": [], \"strayed\": []}}, \"names\": {\"id\": \"id\", \"amount\": \"amount\", \"day\": \"day\", \"note\": \"note\"}, \"columns\": {\"id\": [\"integer\", 1, 0, \"bigint(20)\"], \"amount\": [\"float\", 0, 0, \"double\"], \"day\": [\"date\", 0, 0, \"date\"], \"note\": [\"text\", 0, 0, \"longtext COLLATE utf8mb4_nopad_bin\"]}, \"hidden\": []}');
INSERT INTO `_ketl_tables` VALUES (90580892989949,'rejecting',1,'c7df7316d0364c51a2cdf2d3ed7dab88','sync','{\"name\": \"rejecting\", \"rule\": {\"mode\": \"sync\", \"key\": [], \"order_by\": [], \"prefer\": \"greatest\"}, \"readings\": {\"838dce4e3af0ec9f\": {\"columns\": {\"id\": {\"kind\": \"integer\", \"digits\": 1, \"scale\": 0, \"formats\": {}}}, \"new\": [], \"strayed\": []}}, \"names\": {\"id\": \"id\"}, \"columns\": {\"id\": [\"integer\", 1, 0, \"bigint(20)\"]}, \"hidden\": []}');
INSERT INTO `_ketl_tables` VALUES (112728529990633,'appended',1,'a10e90ba465b48e5a32d27c3d37bf6c5','append','{\"name\": \"appended\", \"rule\": {\"mode\": \"append\", \"key\": [], \"order_by\": [], \"prefer\": \"greatest\"}, \"readings\": {\"97a99ee9293c1ca1\": {\"columns\": {\"amount\": {\"kind\": \"float\", \"digits\": 0, \"scale\": 0, \"formats\": {\",\": [\".\"]}}, \"day\": {\"kind\": \"date\", \"digits\": 0, \"scale\": 0, \"formats\": {}}, \"id\": {\"kind\": \"integer\", \"digits\": 1, \"scale\": 0, \"formats\": {}}, \"note\": {\"kind\": \"text\", \"digits\": 0, \"scale\": 0, \"formats\": {}}}, \"new\": [], \"strayed\": []}}, \"names\": {\"id\": \"id\", \"amount\": \"amount\", \"day\": \"day\", \"note\": \"note\"}, \"columns\": {\"id\": [\"integer\", 1, 0, \"bigint(20)\"], \"amount\": [\"float\", 0, 0, \"double\"], \"day\": [\"date\", 0, 0, \"date\"], \"note\": [\"text\", 0, 0, \"longtext COLLATE utf8mb4_nopad_bin\"]}, \"hidden\": []}');
INSERT INTO `_ketl_tables` VALUES (127551207569244,'synced',1,'a1920dd20c0c4f0fbc72fc71f15d4bff','sync','{\"name\": \"synced\", \"rule\": {\"mode\": \"sync\", \"key\": [], \"order_by\": [], \"prefer\": \"greatest\"}, \"readings\": {\"97a99ee9293c1ca1\": {\"columns\": {\"amount\": {\"kind\": \"float\", \"digits\": 0, \"scale\": 0, \"formats\": {\",\": [\".\"]}}, \"day\": {\"kind\": \"date\", \"digits\": 0, \"scale\": 0, \"formats\": {}}, \"id\": {\"kind\": \"integer\", \"digits\": 1, \"scale\": 0, \"formats\": {}}, \"note\": {\"kind\": \"text\", \"digits\": 0, \"scale\": 0, \"formats\": {}}}, \"new\": [], \"strayed\": []}}, \"names\": {\"id\": \"id\", \"amount\": \"amount\", \"day\": \"day\", \"note\": \"note\"}, \"columns\": {\"id\": [\"integer\", 1, 0, \"bigint(20)\"], \"amount\": [\"float\", 0, 0, \"double\"], \"day\": [\"date\", 0, 0, \"date\"], \"note\": [\"text\", 0, 0, \"longtext COLLATE utf8mb4_nopad_bin\"]}, \"hidden\": []}');
INSERT INTO `_ketl_tables` VALUES (151018827279128,'combined',1,'b4f80b9fea3d4b3d9c4e50acd4ab1ac7','sync','{\"name\": \"combined\", \"rule\": {\"mode\": \"sync\", \"key\": [], \"order_by\": [], \"prefer\": \"greatest\"}, \"readings\": {\"97a99ee9293c1ca1\": {\"columns\": {\"amount\": {\"kind\": \"float\", \"digits\": 0, \"scale\": 0, \"formats\": {\",\": [\".\"]}}, \"day\": {\"kind\": \"date\", \"digits\": 0, \"scale\": 0, \"formats\": {}}, \"id\": {\"kind\": \"integer\", \"digits\": 1, \"scale\": 0, \"formats\": {}}, \"note\": {\"kind\": \"text\", \"digits\": 0, \"scale\": 0, \"formats\": {}}}, \"new\": [], \"strayed\": []}}, \"names\": {\"amount\": \"amount\"}, \"columns\": {\"amount\": [\"float\", 0, 0, \"double\"]}, \"hidden\": []}');
INSERT INTO `_ketl_tables` VALUES (205218956113177,'hooked',1,'d769f1f94c614d22a0662a587cd9e62a','sync','{\"name\": \"hooked\", \"rule\": {\"mode\": \"sync\", \"key\": [], \"order_by\": [], \"prefer\": \"greatest\"}, \"readings\": {\"97a99ee9293c1ca1\": {\"columns\": {\"amount\": {\"kind\": \"float\", \"digits\": 0, \"scale\": 0, \"formats\": {\",\": [\".\"]}}, \"day\": {\"kind\": \"date\", \"digits\": 0, \"scale\": 0, \"formats\": {}}, \"id\": {\"kind\": \"integer\", \"digits\": 1, \"scale\": 0, \"formats\": {}}, \"note\": {\"kind\": \"text\", \"digits\": 0, \"scale\": 0, \"formats\": {}}}, \"new\": [], \"strayed\": []}}, \"names\": {\"id\": \"id\", \"amount\": \"amount\", \"day\": \"day\", \"note\": \"note\", \"gross\": \"gross\"}, \"columns\": {\"id\": [\"integer\", 1, 0, \"bigint(20)\"], \"amount\": [\"float\", 0, 0, \"double\"], \"day\": [\"date\", 0, 0, \"date\"], \"note\": [\"text\", 0, 0, \"longtext COLLATE utf8mb4_nopad_bin\"], \"gross\": [\"float\", 0, 0, \"double\"]}, \"hidden\": []}');
INSERT INTO `_ketl_tables` VALUES (252441792744540,'vanished',1,'3ddd66da591542b1b783e1b5c55fbb0d','sync','{\"name\": \"vanished\", \"rule\": {\"mode\": \"sync\", \"key\": [], \"order_by\": [], \"prefer\": \"greatest\"}, \"readings\": {\"97a99ee9293c1ca1\": {\"columns\": {\"id\": {\"kind\": \"integer\", \"digits\": 1, \"scale\": 0, \"formats\": {}}}, \"new\": [\"id\"], \"strayed\": []}}, \"names\": {\"id\": \"id\"}, \"columns\": {\"id\": [\"integer\", 1, 0, \"bigint(20)\"]}, \"hidden\": []}');
CREATE TABLE `appended` (
  `id` bigint(20) DEFAULT NULL COMMENT 'ketl integer',
  `amount` double DEFAULT NULL COMMENT 'ketl float',
  `day` date DEFAULT NULL COMMENT 'ketl date',
  `note` longtext CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin DEFAULT NULL COMMENT 'ketl text',
  `_ketl_file` bigint(20) DEFAULT NULL COMMENT 'ketl integer',
  KEY `_ketl_index_b2dcc7182aa34f87` (`_ketl_file`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO `appended` VALUES (1,5.5,'2024-01-01','first',1459998318588629);
INSERT INTO `appended` VALUES (2,30.5,'2024-02-14',NULL,699291302905813);
INSERT INTO `appended` VALUES (3,40.5,'2024-02-15','it\'s',699291302905813);
INSERT INTO `appended` VALUES (1,10.5,'2024-01-05','one',1020400838366403);
INSERT INTO `appended` VALUES (2,20.25,'2024-01-09','Zoë',1020400838366403);
CREATE TABLE `combined` (
  `amount` double DEFAULT NULL COMMENT 'ketl float',
  `_ketl_file` bigint(20) DEFAULT NULL COMMENT 'ketl integer',
  KEY `_ketl_index_7d04b19897ed442e` (`_ketl_file`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO `combined` VALUES (101.75,3395401314472001);
CREATE TABLE `hooked` (
  `id` bigint(20) DEFAULT NULL COMMENT 'ketl integer',
  `amount` double DEFAULT NULL COMMENT 'ketl float',
  `day` date DEFAULT NULL COMMENT 'ketl date',
  `note` longtext CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin DEFAULT NULL COMMENT 'ketl text',
  `gross` double DEFAULT NULL COMMENT 'ketl float',
  `_ketl_file` bigint(20) DEFAULT NULL COMMENT 'ketl integer',
  KEY `_ketl_index_66c9163ddc014db8` (`_ketl_file`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO `hooked` VALUES (2,30.5,'2024-02-14',NULL,61,2569871045853654);
INSERT INTO `hooked` VALUES (3,40.5,'2024-02-15','it\'s',81,2569871045853654);
INSERT INTO `hooked` VALUES (1,10.5,'2024-01-05','one',21,310984543471750);
INSERT INTO `hooked` VALUES (2,20.25,'2024-01-09','Zoë',40.5,310984543471750);
CREATE TABLE `merged` (
  `id` bigint(20) DEFAULT NULL COMMENT 'ketl integer',
  `amount` double DEFAULT NULL COMMENT 'ketl float',
  `day` date DEFAULT NULL COMMENT 'ketl date',
  `note` longtext CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin DEFAULT NULL COMMENT 'ketl text',
  `_ketl_file` bigint(20) DEFAULT NULL COMMENT 'ketl integer',
  KEY `_ketl_index_1e8893a3b1a04a6a` (`_ketl_file`),
  KEY `_ketl_index_e566066eb8594c5a` (`id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO `merged` VALUES (1,10.5,'2024-01-05','one',2307350661626263);
INSERT INTO `merged` VALUES (2,30.5,'2024-02-14',NULL,1152406568587621);
INSERT INTO `merged` VALUES (3,40.5,'2024-02-15','it\'s',1152406568587621);
CREATE TABLE `rejecting` (
  `id` bigint(20) DEFAULT NULL COMMENT 'ketl integer',
  `_ketl_file` bigint(20) DEFAULT NULL COMMENT 'ketl integer',
  KEY `_ketl_index_9d608c8ed4c04317` (`_ketl_file`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO `rejecting` VALUES (1,4106361926023396);
CREATE TABLE `replaced` (
  `id` bigint(20) DEFAULT NULL COMMENT 'ketl integer',
  `amount` double DEFAULT NULL COMMENT 'ketl float',
  `day` date DEFAULT NULL COMMENT 'ketl date',
  `note` longtext CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin DEFAULT NULL COMMENT 'ketl text',
  `_ketl_file` bigint(20) DEFAULT NULL COMMENT 'ketl integer',
  KEY `_ketl_index_f9787959f1c44444` (`_ketl_file`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO `replaced` VALUES (2,30.5,'2024-02-14',NULL,2119531468373751);
INSERT INTO `replaced` VALUES (3,40.5,'2024-02-15','it\'s',2119531468373751);
INSERT INTO `replaced` VALUES (1,10.5,'2024-01-05','one',3810827843251250);
INSERT INTO `replaced` VALUES (2,20.25,'2024-01-09','Zoë',3810827843251250);
CREATE TABLE `synced` (
  `id` bigint(20) DEFAULT NULL COMMENT 'ketl integer',
  `amount` double DEFAULT NULL COMMENT 'ketl float',
  `day` date DEFAULT NULL COMMENT 'ketl date',
  `note` longtext CHARACTER SET utf8mb4 COLLATE utf8mb4_nopad_bin DEFAULT NULL COMMENT 'ketl text',
  `_ketl_file` bigint(20) DEFAULT NULL COMMENT 'ketl integer',
  KEY `_ketl_index_d757611c51db48c8` (`_ketl_file`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO `synced` VALUES (2,30.5,'2024-02-14',NULL,2016963129109534);
INSERT INTO `synced` VALUES (3,40.5,'2024-02-15','it\'s',2016963129109534);
INSERT INTO `synced` VALUES (1,10.5,'2024-01-05','one',2681754894871602);
INSERT INTO `synced` VALUES (2,20.25,'2024-01-09','Zoë',2681754894871602);
CREATE TABLE `vanished` (
  `id` bigint(20) DEFAULT NULL COMMENT 'ketl integer',
  `_ketl_file` bigint(20) DEFAULT NULL COMMENT 'ketl integer',
  KEY `_ketl_index_d4bb900da9c943a5` (`_ketl_file`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO `vanished` VALUES (1,3783794569183942);
INSERT INTO `vanished` VALUES (2,2015922731960075);
