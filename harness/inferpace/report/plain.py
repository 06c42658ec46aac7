"""What needs attention, as plain text."""

from inferpace.history.alerts import Alert
from inferpace.history.assessment import Assessment
from inferpace.history.incidents import Incident
from inferpace.system.git import Commit
from inferpace.units import printable


def assessment_as_text(assessment: Assessment) -> str:
    """The headline, and a paragraph for each incident, caveat and note."""
    paragraphs = [[assessment.headline]]
    for incident in assessment.incidents:
        title = f"{incident.kind}: {incident_title(incident)}"
        changes = [f"Changed there: {', '.join(incident.changes)}"] if incident.changes else []
        lines = (alert_line(alert, incident) for alert in incident.alerts)
        paragraphs.append([title, *lines, *changes, incident.command])
    for caveat in assessment.caveats:
        paragraphs.append([f"{caveat.kind}: {caveat.text}", *filter(None, [caveat.command])])
    paragraphs += [[note] for note in assessment.notes]
    return "\n\n".join("\n  ".join(map(printable, lines)) for lines in paragraphs) + "\n"


def incident_title(incident: Incident) -> str:
    """Its models, and the commit at which it began with that commit's subject."""
    title = f"{incident.models} {incident.when}"
    if incident.culprit:
        return f"{title} {_titled(incident.culprit)}"
    suspects = ", ".join(map(_titled, incident.named_suspects))
    return f"{title}: {suspects}" if suspects else title


def _titled(commit: Commit) -> str:
    return f'{commit.short} "{commit.subject}"' if commit.subject else commit.short


def alert_line(alert: Alert, incident: Incident) -> str:
    """One cell of an incident, with its status where the incident's kind does not tell that."""
    is_told = alert.kind is incident.kind and (alert.metrics or alert.status == alert.kind)
    status = "" if is_told else f"{alert.status}: "
    where = ", ".join(filter(None, [alert.source or alert.machine, incident.own_range(alert)]))
    return f"{alert.cell} on {where}: {status}{alert.what}"
