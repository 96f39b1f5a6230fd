BEGIN TRANSACTION;
CREATE TABLE artifacts (
	id INTEGER NOT NULL,
	"key" TEXT NOT NULL,
	data BLOB NOT NULL,
	CONSTRAINT pk_artifacts PRIMARY KEY (id),
	CONSTRAINT uq_artifacts_key UNIQUE ("key")
);
INSERT INTO "artifacts" VALUES(1,'31edfb4669cf541ed79a81f47ec93fdafce1dd0fb8a03d429f3775db20f75288',X'789C3BB4950B0003BD0182');
INSERT INTO "artifacts" VALUES(2,'e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855',X'789C030000000001');
CREATE TABLE benchmarks (
	id INTEGER NOT NULL,
	"key" TEXT NOT NULL,
	project_id INTEGER NOT NULL,
	name TEXT NOT NULL,
	params TEXT NOT NULL,
	CONSTRAINT pk_benchmarks PRIMARY KEY (id),
	CONSTRAINT fk_benchmarks_project_id FOREIGN KEY(project_id) REFERENCES projects (id),
	CONSTRAINT uq_benchmarks_key UNIQUE ("key")
);
INSERT INTO "benchmarks" VALUES(1,'cac4e7f231ba82d107cf6ba7e0d3e5df',1,'bench','{"shape":[1,2]}');
INSERT INTO "benchmarks" VALUES(2,'5a3bbbc4d70c984e6fe89c81435e0d66',1,'other','{}');
CREATE TABLE commits (
	id INTEGER NOT NULL,
	project_id INTEGER NOT NULL,
	sha TEXT NOT NULL,
	parents TEXT NOT NULL,
	date DATETIME NOT NULL,
	author TEXT NOT NULL,
	subject TEXT NOT NULL,
	CONSTRAINT pk_commits PRIMARY KEY (id),
	CONSTRAINT fk_commits_project_id FOREIGN KEY(project_id) REFERENCES projects (id),
	CONSTRAINT uq_commits_project_id_sha UNIQUE (project_id, sha)
);
INSERT INTO "commits" VALUES(1,1,'77de68daecd823babbb58edb1c8e14d7106e83bb','da4b9237bacccdf19c0760cab7aec4a8359010b0','2026-01-04 00:00:00.000000','tester','commit 3');
INSERT INTO "commits" VALUES(2,1,'da4b9237bacccdf19c0760cab7aec4a8359010b0','356a192b7913b04c54574d18c28d46e6395428ab','2026-01-03 00:00:00.000000','tester','commit 2');
CREATE TABLE machines (
	id INTEGER NOT NULL,
	"key" TEXT NOT NULL,
	cpu TEXT NOT NULL,
	cores INTEGER NOT NULL,
	arch TEXT NOT NULL,
	system TEXT NOT NULL,
	gpu TEXT NOT NULL,
	CONSTRAINT pk_machines PRIMARY KEY (id),
	CONSTRAINT uq_machines_key UNIQUE ("key")
);
INSERT INTO "machines" VALUES(1,'1be345b710d5b8f1','a CPU',2,'x86_64','Linux','');
CREATE TABLE perfboard_schema (
	version_num VARCHAR(32) NOT NULL,
	CONSTRAINT perfboard_schema_pkc PRIMARY KEY (version_num)
);
INSERT INTO "perfboard_schema" VALUES('0001');
CREATE TABLE points (
	series_id INTEGER NOT NULL,
	result_id INTEGER NOT NULL,
	value DOUBLE NOT NULL,
	low DOUBLE NOT NULL,
	high DOUBLE NOT NULL,
	count INTEGER NOT NULL,
	CONSTRAINT pk_points PRIMARY KEY (series_id, result_id),
	CONSTRAINT fk_points_result_id FOREIGN KEY(result_id) REFERENCES results (id),
	CONSTRAINT fk_points_series_id FOREIGN KEY(series_id) REFERENCES series (id)
)
 WITHOUT ROWID

;
INSERT INTO "points" VALUES(1,1,2.0,2.0,2.0,0);
INSERT INTO "points" VALUES(2,1,0.1,0.1,0.1,5);
CREATE TABLE projects (
	id INTEGER NOT NULL,
	name TEXT NOT NULL,
	CONSTRAINT pk_projects PRIMARY KEY (id),
	CONSTRAINT uq_projects_name UNIQUE (name)
);
INSERT INTO "projects" VALUES(1,'p');
CREATE TABLE result_artifacts (
	result_id INTEGER NOT NULL,
	position INTEGER NOT NULL,
	name TEXT NOT NULL,
	artifact_id INTEGER NOT NULL,
	CONSTRAINT pk_result_artifacts PRIMARY KEY (result_id, position),
	CONSTRAINT fk_result_artifacts_artifact_id FOREIGN KEY(artifact_id) REFERENCES artifacts (id),
	CONSTRAINT fk_result_artifacts_result_id FOREIGN KEY(result_id) REFERENCES results (id)
)
 WITHOUT ROWID

;
INSERT INTO "result_artifacts" VALUES(1,0,'z',1);
INSERT INTO "result_artifacts" VALUES(1,1,'a',2);
CREATE TABLE results (
	id INTEGER NOT NULL,
	run_id INTEGER NOT NULL,
	benchmark_id INTEGER NOT NULL,
	status TEXT NOT NULL,
	reason TEXT NOT NULL,
	version INTEGER NOT NULL,
	fingerprint TEXT NOT NULL,
	compiler TEXT NOT NULL,
	target TEXT NOT NULL,
	threads INTEGER NOT NULL,
	CONSTRAINT pk_results PRIMARY KEY (id),
	CONSTRAINT fk_results_benchmark_id FOREIGN KEY(benchmark_id) REFERENCES benchmarks (id),
	CONSTRAINT fk_results_run_id FOREIGN KEY(run_id) REFERENCES runs (id)
);
INSERT INTO "results" VALUES(1,1,1,'ok','',1,'','','sm_90',0);
INSERT INTO "results" VALUES(2,1,2,'skipped','no GPU',1,'','','',0);
CREATE TABLE runs (
	id INTEGER NOT NULL,
	uid TEXT NOT NULL,
	digest TEXT NOT NULL,
	project_id INTEGER NOT NULL,
	commit_id INTEGER,
	machine_id INTEGER NOT NULL,
	started DATETIME NOT NULL,
	branch TEXT,
	dirty BOOLEAN NOT NULL,
	variant TEXT NOT NULL,
	packages JSON NOT NULL,
	CONSTRAINT pk_runs PRIMARY KEY (id),
	CONSTRAINT fk_runs_commit_id FOREIGN KEY(commit_id) REFERENCES commits (id),
	CONSTRAINT fk_runs_machine_id FOREIGN KEY(machine_id) REFERENCES machines (id),
	CONSTRAINT fk_runs_project_id FOREIGN KEY(project_id) REFERENCES projects (id),
	CONSTRAINT uq_runs_uid UNIQUE (uid)
);
INSERT INTO "runs" VALUES(1,'f2c217c6a9a13475a6622896b5f1057f4f621a4a','3aa20df7b8ff80345f8c5d36d85a28c64ffd42bf0db328685c7204b28173b859',1,1,1,'2026-01-01 00:00:00.000000','main',0,'','{"torch": "2.13.0"}');
CREATE TABLE samples (
	series_id INTEGER NOT NULL,
	result_id INTEGER NOT NULL,
	data BLOB NOT NULL,
	CONSTRAINT pk_samples PRIMARY KEY (series_id, result_id),
	CONSTRAINT fk_samples_result_id FOREIGN KEY(result_id) REFERENCES results (id),
	CONSTRAINT fk_samples_series_id FOREIGN KEY(series_id) REFERENCES series (id)
);
INSERT INTO "samples" VALUES(2,1,X'789CFB74C937492062A7FDAC992080493B253CBDA0747BA73D00BCA415CD');
CREATE TABLE series (
	id INTEGER NOT NULL,
	"key" TEXT NOT NULL,
	benchmark_id INTEGER NOT NULL,
	version INTEGER NOT NULL,
	metric TEXT NOT NULL,
	compiler TEXT NOT NULL,
	target TEXT NOT NULL,
	variant TEXT NOT NULL,
	machine_id INTEGER,
	threads INTEGER,
	unit TEXT NOT NULL,
	better TEXT NOT NULL,
	exact BOOLEAN NOT NULL,
	gates BOOLEAN NOT NULL,
	CONSTRAINT pk_series PRIMARY KEY (id),
	CONSTRAINT fk_series_benchmark_id FOREIGN KEY(benchmark_id) REFERENCES benchmarks (id),
	CONSTRAINT fk_series_machine_id FOREIGN KEY(machine_id) REFERENCES machines (id),
	CONSTRAINT uq_series_key UNIQUE ("key")
);
INSERT INTO "series" VALUES(1,'dcef4965d91bd6653d4acf16eb1ef44c',1,1,'dispatches','','sm_90','',NULL,NULL,'count','lower',1,1);
INSERT INTO "series" VALUES(2,'d1a5c1b95e28d6b54f468eddf80361f8',1,1,'time','','sm_90','',1,0,'s','lower',0,1);
CREATE INDEX ix_benchmarks_project_id ON benchmarks (project_id);
CREATE INDEX ix_runs_commit_id ON runs (commit_id);
CREATE INDEX ix_runs_project_id ON runs (project_id);
CREATE INDEX ix_series_benchmark_id ON series (benchmark_id);
CREATE INDEX ix_results_benchmark_id ON results (benchmark_id);
CREATE INDEX ix_results_run_id ON results (run_id);
CREATE INDEX ix_points_result_id ON points (result_id);
CREATE INDEX ix_result_artifacts_artifact_id ON result_artifacts (artifact_id);
CREATE INDEX ix_samples_result_id ON samples (result_id);
COMMIT;
