from airflow.providers.openlineage.extractors import BaseExtractor, OperatorLineage
from openlineage.client.event_v2 import Dataset
from openlineage.client.facet_v2 import source_code_job


class LegacyExtractor(BaseExtractor):
    @classmethod
    def get_operator_classnames(cls):
        return ["Legacy"]

    def _execute_extraction(self):
        return OperatorLineage(
            inputs=[Dataset("mysql://me:canary-namespace@DB", "crm.leads")],
            outputs=[Dataset("snowflake://acme", "db.s.leads")],
            job_facets={"sourceCode": source_code_job.SourceCodeJobFacet("python", "canary-source")},
        )
