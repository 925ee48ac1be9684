var Oe=class extends Error{},ye=e=>e instanceof Error?e.message:String(e),Ne={live:1,list:2,resting:3,over:3,unseen:10,failing:5},wt=10,le=class{constructor(t,o,s=!1){this.connection=t;this.address=o;this.pushed=s;this.refresh()}connection;address;pushed;parts={};mark="";pace="loading";problem="";missing=!1;lingers=!1;listeners=new Set;cursor="";narrowing={};timer;round=0;seen=!0;ended=!1;get reachable(){
return!this.problem&&this.connection.reachable}get polling(){return!this.pushed||Object.keys(this.narrowing).length>0}narrow(t){this.narrowing={...this.narrowing,...t},this.refresh()}setSeen(t){let o=t&&!this.seen;this.seen=t,o&&(this.pace!=="over"||this.lingers)&&this.refresh()}refresh(){this.polling&&!this.ended&&this.poll(++this.round)}take({names:t,parts:o,cursor:s,mark:a,pace:r}){let i=this.parts,
d=t.filter(p=>p in o||p in i).map(p=>[p,p in o?JSON.parse(o[p]):i[p]]);this.parts=Object.fromEntries(d),[this.cursor,this.mark,this.pace,this.problem]=[s,a,r,""],this.tell(Object.keys(o))}fail(t){this.problem=t,this.tell([])}dispose(){this.ended=!0,this.round++,clearTimeout(this.timer),this.listeners.clear()}tell(t){for(let o of[...this.listeners])o(t)}async poll(t){clearTimeout(this.timer);let[o,
s]=[performance.now(),this.pace==="loading"],a={...this.address.query,...this.narrowing,cursor:this.cursor},r=await this.connection.ask("GET",this.address.path,a).catch(l=>l);if(t!==this.round)return;let i=Ne.failing;if(r instanceof Error){if(this.missing=r instanceof Oe,this.fail(r.message),this.missing)return}else{if(this.take(r),r.pace==="over"&&!this.lingers)return;let l=s?0:Math.min(wt*(performance.
now()-o)/1e3,Ne.unseen),d=r.pace==="live"&&this.address.path==="jobs"?"list":r.pace;i=d==="loading"?0:Math.max(Ne[this.seen?d:"unseen"],l)}t===this.round&&(this.timer=window.setTimeout(()=>this.refresh(),i*1e3))}};var Y=class{constructor(t,o){this.watch=t;this.redraw=o}watch;redraw;pending=new Set;failure="";doing(t,o){return this.pending.has(`${t} ${o}`)}async ask(t,o,s={}){if(!this.doing(t,o)){this.pending.add(`${t} ${o}`);try{return await this.attempt(this.watch.connection.ask(t,o,s))}finally{this.pending.delete(`${t} ${o}`),this.redraw(),this.watch.refresh()}}}async attempt(t){this.failure="",this.redraw();
try{return await t}catch(o){this.failure=ye(o),this.redraw();return}}notices(t=""){return[this.watch.problem&&`This view is not live. ${this.watch.problem} ${t}`,this.failure].filter(Boolean).map(s=>({kind:"warning",text:s}))}};function Ve(e,t,o){for(let[s,a]of Object.entries(t))typeof a=="function"?e.addEventListener(s.slice(2),a):a!=null&&a!==!1&&e.setAttribute(s,a===!0?"":String(a));return I(e,o)}var n=(e,t={},...o)=>Ve(document.createElement(e),t,o),z=(e,t={},...o)=>Ve(document.createElementNS("http://www.w3.org/2000/svg",e),t,o);function ze(e){return Array.isArray(e)?e.flatMap(ze):typeof e=="number"?[String(e)]:e?[e]:
[]}function I(e,...t){return e.replaceChildren(...ze(t)),e}function _(e,t){let o=new Set(t);for(let a of[...e.children])o.has(a)||a.remove();let s=e.firstElementChild;for(let a of t)a===s?s=s.nextElementSibling:e.insertBefore(a,s)}function B(){let e=new Map;return(t,o,s)=>{let a=e;return e=new Map(t.map(r=>[o(r),a.get(o(r))??s(r)])),[...e.values()]}}function J(e,t){let o;return(...s)=>{let a=JSON.
stringify(s);a!==o&&I(e,t(...s)),o=a}}function j(e,t){e.textContent!==t&&(e.textContent=t)}function se(e,t){j(e,e.title=t)}var X=e=>e.toLocaleString("en"),ge=(e,t)=>`${X(e)} ${t}${e===1?"":"s"}`,K=(...e)=>e.filter(Boolean).join(" \xB7 ");function ke(e,t){return e.addEventListener("keydown",o=>{let s=[...e.children].filter(d=>!d.hidden),a=s.indexOf(o.target),r=s.filter(d=>d.offsetTop===s[0].offsetTop).
length,i={ArrowLeft:-1,ArrowRight:1,ArrowUp:-r,ArrowDown:r,Home:-a,End:s.length-1-a};if(a<0||!(o.key in i))return;o.preventDefault();let l=s[a+i[o.key]];if(l){for(let d of s)d.tabIndex=d===l?0:-1;l.focus(),t?.(l)}}),e}var xt={running:"M4 2.8v6.4l5.2-3.2z",done:"M2.5 6.3l2.4 2.4 4.6-5.2",failed:"M3 3l6 6M9 3l-6 6",stopped:"M3.5 3.5h5v5h-5z",waiting:"M6 1.8a4.2 4.2 0 1 0 .01 0M6 4v2.2l1.4 1",warning:"M6 1.6l4.8 8.6h-9.6zM6 5v2.2M6 8.7v.01",note:"M6 1.2a4.8 4.8 0 1 0 .01 0M6 5.6v2.8M6 3.7v.01",retry:"M10 6a4 4 0 1 1-1.3-3M9.4 1v2.4h-2.4"},vt={running:"running",busy:"running",succeeded:"done",done:"done",failed:"fa\
iled",cancelled:"stopped",stopped:"stopped",deleted:"stopped",unknown:"stopped"},De=400,q=e=>vt[e]??"waiting",be=e=>e.charAt(0).toUpperCase()+e.slice(1),ce=e=>z("svg",{class:`icon ${e}-icon`,viewBox:"0 0 12 12","aria-hidden":"true"},z("path",{d:xt[e]})),ee=e=>n("span",{class:`badge ${q(e)}`},ce(q(e)),be(e));function de({kind:e,text:t},...o){return n("div",{class:`notice ${e==="note"?"stopped":"wai\
ting"}`,"data-kind":e},ce(e==="stall"?"warning":e),n("span",{},t),o)}function pe(e,t,o=!1){let s=n("button",{"aria-pressed":String(o),onclick:()=>a.press(!a.pressed)},e),a={element:s,pressed:o,press(r){a.pressed=r,s.setAttribute("aria-pressed",String(r)),t(r)}};return a}function te(e,t){let o=n("button",{class:"danger"},e),s=null,a=r=>{s=r,o.classList.toggle("armed",r!==null),o.textContent=r===null?
e:`Confirm ${e.toLowerCase()}`};return o.addEventListener("click",r=>{s===null?(a(r.timeStamp),o.focus()):r.timeStamp-s>De&&r.detail<2&&(a(null),t())}),o.addEventListener("blur",()=>setTimeout(()=>o.matches(":focus")||a(null),De)),o.addEventListener("keydown",r=>{r.repeat&&r.preventDefault(),r.key==="Escape"&&a(null)}),o}var ue=({colour:e,dash:t})=>z("svg",{class:"swatch",viewBox:"0 0 22 8","aria-\
hidden":"true"},z("path",{d:"M0 4h22",stroke:e,"stroke-dasharray":t||null}));function fe(e,t){let o=r=>n("tr",{},r),s=e&&o(e.map(r=>n("th",{scope:"col"},r))),a=t.map(r=>o(r.map(i=>n("td",{},i))));return n("table",{},s&&n("thead",{},s),n("tbody",{},a))}function me(e,t=4){if(e===0)return"0";let o=Math.abs(e);return o>=1e6||o<.001?Number(e.toPrecision(t)).toExponential().replace("e+","e"):String(Number(e.toPrecision(Math.max(t,Math.ceil(Math.log10(o))))))}function Ie(e){let[t,o]=Math.abs(e)>=1e6?[1e6,"M"]:Math.abs(e)>=1e4?[1e3,"k"]:[1,""];return`${Number((e/t).toPrecision(12))}${o}`}function We(e,t){let[o,s]=[0,0];return e.points.map(a=>{let[r,i,l,
d,p,S,w=""]=a.length===2?[a[0],a[0],a[1],a[1],a[1],0,""]:a;return l!==null&&([o,s]=[o*t+l,s*t+1]),{first:r,last:i,step:(r+i)/2,mean:l,value:l===null?null:o/s,low:d,high:p,bad:S,badKind:w}})}function Je(e,t,o,s){let a=Math.max((t-e)/o,s),r=10**Math.floor(Math.log10(a)),i=r*([1,2,5,10].find(p=>r*p>=a*.9)??20),l=Math.ceil(e/i),d=Math.min(Math.floor(t/i)-l+1,30);return Array.from({length:d},(p,S)=>(l+
S)*i)}function yt(e,t,o){if(t/e<6)return Je(e,t,o,0);let[s,a]=[Math.floor(Math.log10(e)),Math.ceil(Math.log10(t))],r=Math.log10(t/e),i=r*3<=o+1?[1,2,5]:r*2<=o+1?[1,3]:[1],l=[];for(let d=s;d<=a;d+=Math.ceil(r/(o+1)))l.push(...i.map(p=>p*10**d));return l.filter(d=>d>=e&&d<=t)}function we(e,t,o,{count:s=5,log:a=!1,whole:r=!1,padding:i=0}){let[l,d]=a?[Math.log10,f=>10**f]:[Number,Number],p=l(e.reduce(
(f,b)=>Math.min(f,b),e[0]??1)),S=l(e.reduce((f,b)=>Math.max(f,b),e[0]??1)),g=S-p<=Math.abs(S)*1e-12?r||!p?1:Math.abs(p)/10:(S-p)*i;[p,S]=[p-g,S+g];let u=f=>Math.round(10*(t+(l(f)-p)/(S-p)*(o-t)))/10;return u.ticks=a?yt(d(p),d(S),s):Je(p,S,s,r?1:0),u}var _e=176,[Se,ae]=[8,_e-22],Ae=12;function kt(e,t){let o=[[]];for(let s of e)t(s.value)?o[o.length-1].push(s):o[o.length-1].length&&o.push([]);return o.filter(s=>s.length)}function St({colour:e,dash:t,points:o},s,a,r){let i=w=>r(w)?a(w):ae,l=(w,g)=>w.map(u=>`${s(u.step)} ${i(g(u))}`).join("L"),d=kt(o,r),p=d.map(w=>`M${l(w,g=>g.high)}L${l([...w].reverse(),g=>g.low)}Z`),S=o.length<=24?d.flat():d.filter(
w=>w.length===1).flat();return[z("path",{class:"band",d:p.join(""),fill:e,stroke:e}),z("path",{class:"line",d:d.map(w=>`M${l(w,g=>g.value)}`).join(""),stroke:e,"stroke-dasharray":t||null}),S.map(w=>z("circle",{cx:s(w.step),cy:i(w.value),r:2.3,fill:e}))]}function Mt(e,t,o){let s=e.filter(l=>l.bad).sort((l,d)=>l.step-d.step),a=[...new Set(s.map(l=>Math.round(t(l.step))))];if(!a.length)return[];let r=Math.
min(...a),i=r>o-36;return[z("path",{class:"bad",d:a.map(l=>`M${l} ${Se}V${ae}`).join("")}),z("text",{class:"bad-label",x:r+(i?-5:5),y:Se+10,"text-anchor":i?"end":"start"},s[0].badKind)]}function $t({line:e,point:t},o,s){let a=!s&&t.low!==t.high&&`${me(t.low??0)} to ${me(t.high??0)}`,r=[o&&t.mean!==null&&`raw ${me(t.mean)}`,a,t.bad>+(t.value===null)&&`${t.bad} \xD7 ${t.badKind}`];return n("div",{},
ue(e),s&&n("span",{},e.label),n("b",{},t.value===null?t.badKind:me(t.value,5)),n("span",{class:"faint"},r.filter(Boolean).join(", ")))}function Ge(){let e=[],t=null,[o,s,a,r]=[0,0,we([],0,1,{}),we([],0,1,{})],[i,l,d]=[n("b"),n("span",{class:"last"}),n("span",{class:"faint"})],p=pe("log",()=>A()),[S,w]=[z("g"),z("g")],g=n("div",{class:"tip",role:"status",hidden:!0}),u=z("svg",{height:_e,tabindex:0,
role:"img"},S,w),f=n("p",{class:"faint remark"}),b=n("figure",{class:"chart"},n("figcaption",{},i,l,d,p.element),u,f,g),M=$=>$!==null&&(!p.pressed||$>0);function A(){if(!s)return;let $=e.flatMap(m=>m.points),h=$.flatMap(m=>[m.low,m.high,m.value]).filter(M);r=we(h,ae,Se,{count:5,log:p.pressed,padding:.05});let x=r.ticks.map(m=>me(m,7)),[c,v]=[Math.max(4,...x.map(m=>m.length))*6.2+8,s-12],E=$.flatMap(
m=>[m.first,m.last]);a=we(E,c,v,{count:Math.max((v-c)/70,2),whole:!0}),I(S,z("path",{class:"grid",d:r.ticks.map(m=>`M${c} ${Math.round(r(m))+.5}H${v}`).join("")}),z("path",{class:"axis",d:`M${c} ${ae+.5}H${v}${a.ticks.map(m=>`M${a(m)} ${ae}v4`).join("")}`}),r.ticks.map((m,H)=>z("text",{class:"y",x:c-6,y:r(m)+3.5},x[H])),a.ticks.map(m=>z("text",{class:"x",x:a(m),y:ae+16},Ie(m))),Mt($,a,v),e.map(m=>St(
m,a,r,M)));let D=p.pressed&&$.some(m=>m.low!==null&&m.low<=0);j(d,D?"values \u2264 0 are left out":""),O(t)}let C=($,h)=>$.reduce((x,c)=>Math.abs(a(c.step)-h)<Math.abs(a(x.step)-h)?c:x);function O($){t=$;let h=e.filter(T=>T.points.length);if(g.hidden=$===null||!h.length,$===null||g.hidden){I(w);return}let x=h.map(T=>({line:T,point:C(T.points,$)})),c=C(x.map(T=>T.point),$),v=a(c.step),E=x.filter(({
line:T})=>T.points[0].first<=c.last&&T.points[T.points.length-1].last>=c.first);E.sort((T,N)=>(N.point.value??1/0)-(T.point.value??1/0));let D=E.filter(T=>M(T.point.value));I(w,z("path",{class:"axis",d:`M${v} ${Se}V${ae}`}),D.map(({line:T,point:N})=>z("circle",{class:"dot",cx:a(N.step),cy:r(N.value??0),r:4,fill:T.colour})));let m=c.first===c.last?`step ${c.first}`:`steps ${c.first} to ${c.last}`;I(
g,n("div",{class:"faint"},m),E.slice(0,Ae).map(T=>$t(T,o>0,e.length>1)),E.length>Ae&&n("div",{class:"faint"},`and ${E.length-Ae} more`));let H=v>s/2?v-12-g.offsetWidth:v+12;g.style.left=`${Math.max(0,Math.min(H,s-g.offsetWidth))}px`}return u.addEventListener("pointermove",$=>O($.clientX-u.getBoundingClientRect().left)),u.addEventListener("pointerleave",()=>O(null)),u.addEventListener("blur",()=>O(
null)),u.addEventListener("keydown",$=>{let h=[...new Set(e.flatMap(v=>v.points.map(E=>a(E.step))))].sort((v,E)=>v-E),c={ArrowLeft:h.findLast(v=>v<(t??1/0))??h[0],ArrowRight:h.find(v=>v>(t??-1/0))??h.at(-1),Home:h[0],End:h.at(-1),Escape:null}[$.key];c!==void 0&&($.preventDefault(),O(c))}),new ResizeObserver(([$])=>{!$.contentRect.width||$.contentRect.width===s||(s=$.contentRect.width,A())}).observe(
b),{element:b,update($,h,x){o=x,e=h.map(c=>({...c,points:We(c,o)})),se(i,$.name),j(l,$.last),j(f,$.note),b.dataset.metric=$.name,p.element.setAttribute("aria-label",`Log scale for ${$.name}`),u.setAttribute("aria-label",`${$.name} by step. The arrow keys read its values.`),A()}}}function Me(e=()=>!0){let t=[],o=B(),s=n("input",{type:"range",min:0,max:.98,step:.02,value:0,oninput:()=>S()}),a=n("span",{class:"amount"}),r=pe("Ranks apart",()=>S()),[i,l]=[n("div",{class:"legend"}),n("div",{class:"charts"})],d=n("div",{class:"bar"},n("h4",{},"Metrics"),n("label",{},"Smoothing",s,a),r.element),p=n("section",{hidden:!0},d,i,l);function S(){p.hidden=!t.length,r.element.hidden=!t.
some(f=>f.apart.length),j(a,s.valueAsNumber.toFixed(2));let w=f=>r.pressed&&f.apart.length>0,u=o(t,f=>`${t.filter(b=>b.name===f.name).indexOf(f)} ${f.name}`,Ge);t.forEach((f,b)=>u[b].update(f,(w(f)?f.apart:f.lines).filter(e),s.valueAsNumber)),_(l,u.map(f=>f.element)),I(i,Tt(t.filter(w)))}return{element:p,draw:S,update(w){t=w,S()}}}function Tt(e){let t=new Map;for(let o of e){let s=o.apart.map(a=>a.
label).join();t.set(s,[...t.get(s)??[],o])}return[...t.values()].map(o=>{let{apart:s,ranks:a=0}=o[0];return n("div",{},t.size>1&&n("b",{},o.map(r=>r.name).join(", ")),s.length<a&&n("span",{class:"faint"},`The ${s.length} most unusual of ${a} ranks:`),s.map(r=>n("span",{},ue(r),r.label)))})}var re=(e,{id:t,name:o})=>e.open({path:`jobs/${t}`,query:{}},o),$e="Start a new job with this one's code, values and options";async function Te(e,t,o){let s=await t.ask("POST",`${o}/rerun`);s&&re(e,s)}var Fe=/\x1b\[([0-?]*)[ -/]*([@-~])|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)|[\x00-\x08\x0b-\x1f]/g,Be=["#6e7681","#e5484d","#1fa463","#c79212","#3b82f6","#b45fe0","#14a8c4","#9aa0a8"],Ue=e=>e.replace(Fe,"");function Pt(e){return e<16?Be[e%8]:e>231?`rgb(${Array(3).fill(8+(e-232)*10).join()})`:`rgb(${[36,6,1].map(o=>Math.floor((e-16)/o)%6).map(o=>o?55+o*40:0).join()})`}function Et(e,t){let o=t.split(/[;:]/).
map(Number);for(;o.length;){let s=o.shift()??0,a=Math.floor(s/10)%6===3?"color":"background";s===0?e={}:s===1?e.fontWeight="bold":s===2?e.opacity="0.7":s===3?e.fontStyle="italic":s===4?e.textDecoration="underline":s===22?e.fontWeight=e.opacity="":s===23?e.fontStyle="":s===24?e.textDecoration="":s===39||s===49?e[a]="":s===38||s===48?e[a]=o.shift()===5?Pt(o.shift()??0):`rgb(${o.splice(0,3).join()})`:
/^([349]|10)[0-7]$/.test(String(s))&&(e[a]=Be[s%10])}return e}function Lt(e,t){let o=e.toLowerCase();if(!t||o.length!==e.length)return[e];let s=[],a=0;for(let r;(r=o.indexOf(t,a))>=0;a=r+t.length)s.push(e.slice(a,r),n("mark",{},e.slice(r,r+t.length)));return[...s,e.slice(a)]}function Pe(e,t=""){let o=[],s={},a=0,r=i=>{if(!i)return;let l=n("span",{},Lt(i,t));Object.assign(l.style,s),o.push(l)};for(let i of e.
matchAll(Fe))r(e.slice(a,i.index)),i[2]==="m"&&(s=Et(s,i[1])),a=i.index+i[0].length;return r(e.slice(a)),o}var jt=64,Z=e=>e&&n("pre",{tabindex:0},Pe(e)),xe=e=>n("p",{class:"faint"},e);function Ke([e,...t],o,s){let a=({attempt:l,consequence:d,headline:p})=>[o&&n("span",{class:"tag"},`Attempt ${l}`),d&&n("span",{class:"tag"},"Consequence"),p],r=l=>l.traceback?n("details",{},n("summary",{},a(l)),Z(l.traceback)):n("p",{},a(l)),i=s?e.traceback&&n("details",{},n("summary",{},"Traceback"),Z(e.traceback)):Z(e.
traceback);return[n("div",{class:"cause failed"},a(e)),i,t.map(r)]}function Qe(e,t){let o=({title:s,text:a,when:r},i)=>n("details",{open:i<3},n("summary",{},n("b",{},s),n("span",{class:"faint"},` \xB7 ${r}`)),Z(a));return[t&&xe("Asking every rank where it is\u2026"),e.map(o)]}function qe(e,t){if(t||!e)return xe(t?"Measuring\u2026":"There is no profile.");let o=Object.entries(e.ranks).slice(0,jt),s=[
...new Set(o.flatMap(([,i])=>Object.keys(i)))],a=(i=0)=>n("span",{class:"share",style:`--share: ${i*100}%`},`${Math.round(i*100)}%`),r=o.map(([i,l])=>[i,...s.map(d=>a(l[d]))]);return[n("p",{},e.verdict),fe(["Rank",...s.map(be)],r),xe(`The traces are in ${e.folder}`)]}var Xe=e=>e?Z(e):xe(e===void 0?"Loading\u2026":"No source is on record for this job.");function Ze({settings:e,arguments:t,captured:o,
versions:s}){let a=(i,l,d)=>d.length>0&&n("section",{},n("h4",{},i),fe(l,d)),r=s.map(([i,l,d])=>[i,l,[d,l&&d&&l!==d&&n("span",{class:"tag waiting"},"differs")]]);return n("div",{class:"columns"},a("Captured from the notebook",["Name","Kind","Size"],o),a("Versions",["Package","Notebook","Workers"],r),a("Arguments",null,t),a("Job",null,e))}function Ye({rank:e,url:t},o){let s=t?n("img",{src:t,alt:`Im\
age from rank ${e}`}):xe("This image is too large to show. Make it smaller, or install Pillow here.");return n("figure",{},s,o&&n("figcaption",{class:"faint"},`Rank ${e}`))}var et=e=>[e.name,e.status,...e.cells],tt=e=>["failed","cancelled","deleted"].includes(e.status);function Ct(e,t,o){let[s,a]=[e,t].map(r=>Number(r.replaceAll(",","").replace("inf","Infinity")||NaN));return!e||!t?+!e-+!t:isNaN(s)!==isNaN(a)?isNaN(s)?1:-1:o*(isNaN(s)?e.localeCompare(t,"en",{numeric:!0}):Math.sign(s-a)||0)}function nt(e,t){let o=new Set,s={head:"",sign:1},a=new Y(e,$),r=Me(c=>!o.has(
c.index)),[i,l,d]=[n("h3"),n("span",{class:"faint facts"}),n("div",{class:"notices"})],[p,S,w]=[n("tr"),n("tbody"),n("div",{class:"plain"})],g=te("Stop",()=>a.ask("POST",e.parts.title.stop??"")),[u,f]=[B(),B()],b=J(d,c=>c.map(v=>de(v))),M=J(w,c=>c.map(v=>n("details",{},n("summary",{},v.title),Z(v.text))));function A(c){let v=()=>{s={head:c,sign:s.head===c?-s.sign:1},O()};return n("th",{scope:"col"},
n("button",{class:"link",title:`Sort by ${c}`,onclick:v},c))}function C(c){let v=()=>{o[E.checked?"delete":"add"](c.index),r.draw()},E=n("input",{type:"checkbox",checked:!o.has(c.index),"aria-label":`Chart ${c.name}`,onchange:v}),{id:D}=c,m=D&&n("button",{class:"link",onclick:()=>re(t,{id:D,name:c.name})},c.name),H=n("th",{scope:"row",title:c.name},n("label",{},E,ue(c)),m||c.name),T=n("span",{class:"\
failed"}),N=n("tr",{class:"reason"},n("td",{colspan:1e3},T)),[ne,k,P]=[n("td"),B(),n("tr")],W=J(ne,ee);return{elements:()=>T.textContent?[P,N]:[P],update(R){j(T,R.reason),W(R.status);let U=k([...R.cells.keys()],String,()=>n("td"));U.forEach((G,Q)=>{se(G,R.cells[Q]),G.dataset.head=e.parts.summary.heads[Q+2]}),_(P,[H,ne,...U])}}}function O(){let{summary:c}=e.parts,v=c.heads.indexOf(s.head),E=u([...c.
heads.entries()],String,([,T])=>A(T)),D=s.sign>0?"ascending":"descending";E.forEach((T,N)=>T.setAttribute("aria-sort",N===v?D:"none")),_(p,E);let m=[...c.rows];v>=0&&m.sort((T,N)=>Ct(et(T)[v],et(N)[v],s.sign)),v>=c.first_result&&m.sort((T,N)=>Number(tt(T))-Number(tt(N)));let H=f(m,T=>`${T.index} ${T.name} ${T.id}`,C);H.forEach((T,N)=>T.update(m[N])),_(S,H.flatMap(T=>T.elements()))}function $(){let c=e.
parts.title,v=a.doing("POST",c.stop??"");j(i,c.title),j(l,K(c.progress,v&&"Stopping\u2026",c.rule)),g.hidden=!c.stop||!e.reachable||v,b([...a.notices(),...e.parts.notices])}let h=n("header",{},n("div",{class:"title"},i,l,n("span",{class:"actions"},g))),x=n("div",{class:"wide",tabindex:0},n("table",{},n("thead",{},p),S));return{element:n("div",{class:"card comparison"},h,d,x,n("div",{class:"body"},
w,r.element)),update(c){$(),c.has("summary")&&O(),c.has("differences")&&M(e.parts.differences),c.has("charts")&&r.update(e.parts.charts)}}}var he=200,ot=4*he,st=200;function Ee([,e,t,o],s,a=""){let r=s&&n("span",{class:"who",title:`rank ${e}`},String(e)),i=n("span",{class:"text"},Pe(o,a));return n("div",{class:t?"row stderr":"row"},r,i)}function at(e,t){let{nodes:o,id:s}=e.parts.head,a=`${e.address.path}/log`,r={start:0,total:0,lines:[]},[i,l,d,p,S,w]=[0,0,0,!1,!1,""],g,u=Array.from({length:o},(y,L)=>n("option",{value:L},`Rank ${L}`)),
f=n("option",{value:""},"All ranks"),b=n("select",{"aria-label":"Rank",hidden:o===1,onchange:R},f,u),M=n("input",{type:"search",placeholder:"Search","aria-label":"Search the log",oninput:R}),A=n("input",{type:"range","aria-label":"Place in the log",oninput:()=>U({start:A.value})}),C=pe("Follow",y=>y?W():l=r.total,!0),O=n("button",{hidden:!e.connection.download,onclick:je},"Download"),[$,h,x]=[n("s\
pan",{class:"faint count"}),n("div"),n("div")],c=n("div",{class:"log",tabindex:0,role:"region","aria-label":"Log"},h,x),v=n("div",{class:"bar"},b,M,$,A,C.element,O),E=B(),D=J(x,(y,L)=>y.map(([V,F])=>Ee([0,V,!1,F],o>1,L))),m=(y,L)=>(b.value===""||y===Number(b.value))&&Ue(L).toLowerCase().includes(M.value.toLowerCase());function H(y){g=y,p||T()}async function T(){for(p=!0;g;){let y=g;[g,w]=[void 0,""],
await y().catch(L=>w=ye(L))}p=!1,Q()}function N(y){if(e.reachable){let V={rank:b.value,search:M.value,count:String(he)};return e.connection.ask("GET",a,{...V,...y})}let L=e.parts.log.lines.filter(([,V,,F])=>m(V,F));return Promise.resolve({start:0,total:L.length,lines:L})}function ne(y){let L=Ee(y,o>1,M.value.toLowerCase()),V=()=>{M.value="",d++,U({line:String(y[0])}),c.focus()};return M.value&&e.reachable&&
L.append(n("button",{onclick:V},"Show in place")),L}function k(y){[r,S]=[y,!0],_(h,E(y.lines,([L,V])=>`${d} ${e.reachable} ${V} ${L}`,ne)),Q()}function P(y){c.scrollTop=y,i=c.scrollTop}function W(){H(async()=>{let[y,L]=[d,await N({})];!C.pressed||y!==d||(k(L),P(c.scrollHeight))})}function R(){d++,C.press(!0)}function U(y){C.pressed&&C.press(!1),H(async()=>{k(await N(y)),l=r.total;let L=h.children[r.
lines.findIndex(([V])=>String(V)===y.line)];h.querySelector(".found")?.classList.remove("found"),L?.classList.add("found"),P(L instanceof HTMLElement?L.offsetTop-c.clientHeight/2:0)})}async function G(y){let L=y?Math.max(r.start-he,0):r.start+r.lines.length,V=await N({start:String(L),count:String(y?r.start-L:he)}),F=y?h.firstElementChild:h.lastElementChild;if(g||!F)return;let ie=F.offsetTop-c.scrollTop,
oe=y?[...V.lines,...r.lines].slice(0,ot):[...r.lines,...V.lines].slice(-ot);k({total:V.total,lines:oe,start:y?L:L+V.lines.length-oe.length}),P(F.offsetTop-ie)}function Q(){let L=r.start+r.lines.length>=r.total?e.parts.log.bars.filter(([oe,Ce])=>m(oe,Ce)):[];D(L,M.value.toLowerCase());let V=S?M.value?"No line matches.":"Nothing has been printed.":"Loading\u2026";c.dataset.empty=r.lines.length+L.length?
"":V;let F=!C.pressed&&r.total>l?`; paused, ${X(r.total-l)} new`:"",ie=`${ge(r.total,"line")}${M.value?" found":""}${F}`;j($,w||(e.reachable?ie:"The last lines only; job.logs() has all")),A.hidden=r.total<=he,A.max=String(r.total-he),g||(A.value=String(r.start)),C.element.hidden=e.parts.head.finished&&C.pressed}async function je(){let y=`${s}${b.value&&`-rank-${b.value}`}.log`;await t.attempt(e.connection.
download?.(`${a}.txt`,{rank:b.value},y)??Promise.resolve())}return c.addEventListener("scroll",()=>{if(!c.isConnected)return;let y=c.scrollHeight-c.scrollTop-c.clientHeight;y>24&&c.scrollTop<i&&C.pressed&&C.press(!1),i=c.scrollTop,!(C.pressed||p||!e.reachable)&&(c.scrollTop<st&&r.start>0?H(()=>G(!0)):y<st&&r.start+r.lines.length<r.total&&H(()=>G(!1)))}),{element:n("section",{},v,c),choose(y){b.value=
o>1?String(y):"",h.replaceChildren(),R()},update(y){y.has("shown")&&P(i),Q(),y.has("log")&&(C.pressed?W():g||H(async()=>{r={...r,total:(await N({count:"0"})).total}}))}}}var Nt=12,it=e=>e.step===null?"":`step ${e.step.toLocaleString("en")}`,rt=(e,t)=>K(`Rank ${t}`,e.phase,it(e),e.host,e.devices,...e.usage);function Ot(e,t){let o=n("span",{class:"phase"},ce(q(e.phase)),be(e.phase));return[n("span",{class:"top"},n("b",{},`Rank ${t}`),o),n("span",{class:"faint"},K(it(e),e.devices,e.host)||"\xA0"),n("span",{class:"faint"},K(...e.usage)||"\xA0")]}function lt(e,t){let o=e>
Nt,s=[],a=null,[r,i]=[n("span",{class:"counts"}),n("div",{class:"faint detail",hidden:!o})],l=w=>{a=w;let g=s.findIndex(f=>f.phase==="failed"),u=w??Math.max(g,0);I(i,rt(s[u],u))},d=Array.from({length:e},(w,g)=>n("button",{tabindex:g?-1:0,onclick:()=>t(g),onfocus:()=>l(g),onpointerenter:()=>l(g)})),p=ke(n("div",{class:o?"ranks small":"ranks",role:"group","aria-label":"Ranks"},d)),S=[];return{element:n(
"section",{},o&&n("div",{class:"bar"},n("h4",{},"Ranks"),r),p,i),update(w){s=w;let g=new Map;s.forEach((u,f)=>{g.set(u.phase,(g.get(u.phase)??0)+1);let b=o?u.phase:rt(u,f);S[f]!==b&&(S[f]=b,d[f].className=`tile ${q(u.phase)}`,d[f].title=`Rank ${f}: ${u.phase}. Show its log.`,I(d[f],o?[ce(q(u.phase)),String(f)]:Ot(u,f)))}),I(r,[...g].map(([u,f])=>n("span",{class:`phase ${q(u)}`},ce(q(u)),`${f} ${u}`))),
l(a)}}}var ct=(e,t)=>t>e&&n("p",{class:"faint"},`and ${X(t-e)} more`);function dt(e,t,o){let s=`${e.address.path}/variables`,[a,r,i]=[n("span",{class:"faint count"}),n("div"),n("div")],l=n("button",{title:"Ask the ranks what they hold",onclick:()=>t.ask("POST",s)},"List"),d=J(r,(u,f)=>[u.length>0&&fe(["Name","Type","Sharding","Size on each rank"],u),ct(u.length,f)]),p=J(i,(u,f)=>{let b=u.map(M=>[n("butto\
n",{class:"link",onclick:()=>re(o,M)},M.name),ee(M.status),M.took,n("code",{},M.code)]);return f?[fe(["Cell","Status","Took","First line"],b),ct(b.length,f)]:n("p",{class:"faint"},"None is on record.")}),S=n("div",{class:"session"},n("section",{},n("div",{class:"bar"},n("h4",{},"Variables"),a,l),r),n("section",{},n("div",{class:"bar"},n("h4",{},"Cells")),i)),w="";function g({variable_count:u,is_current:f}){
return t.doing("POST",s)?"Asking the ranks\u2026":u===null?"They have not been listed.":f?u?"":"There are none.":"They may have changed since this list."}return{element:S,update(u){if(S.hidden=!u,!u)return;let f=u.is_idle&&!u.is_current&&e.reachable&&!t.doing("POST",s);l.hidden=!f,j(a,g(u)),d(u.variables,u.variable_count??0),p(u.cells,u.cell_count);let b=u.cells.at(0);f&&b?.status==="succeeded"&&w!==
b.id&&(w=b.id,t.ask("POST",s))}}}var Le=e=>!!e.problem&&!e.parts.head.finished;function At(e,t,o,s){let{path:a}=e.address,[r,i,l]=[n("span",{role:"status"}),n("h3"),n("span",{class:"faint facts"})],d=(x,c,v)=>n("button",{title:c,onclick:v},x),p=d("Stacks","Show where every rank is now",()=>s("Stacks")),S=d("Profile","Measure for a few seconds where the time goes",()=>s("Profile")),w=d("Detach","End the cell, and let the job carry\
 on",()=>t.ask("POST",`${a}/detach`)),g=te("Stop",()=>t.ask("POST",`${a}/stop`)),u=d("",$e,()=>Te(o,t,a)),[f,b,M]=[n("div"),n("span"),n("span")],A=n("div",{class:"progress",role:"progressbar","aria-label":"Steps done"},f),C=n("div",{class:"pace"},b,M),O=n("span",{class:"actions"},p,S,w,g,u),$=n("header",{},n("div",{class:"title"},r,i,l,O),A,C),h=J(r,ee);return{element:$,update(x){let c=t.doing("PO\
ST",`${a}/stop`),v=x.finished?x.status:e.problem?"unknown":c?"stopping":x.status;h(v),$.className=q(v),j(i,x.name),j(l,K(...x.facts,x.elapsed)),g.hidden=!e.reachable||x.finished||c,u.hidden=!e.reachable||!x.can_rerun,j(u,t.doing("POST",`${a}/rerun`)?"Starting\u2026":"Run again"),w.hidden=g.hidden||!x.blocking,p.hidden=S.hidden=g.hidden||x.status!=="running";let E=(x.fraction??0)*100;A.hidden=x.fraction===
null,A.setAttribute("aria-valuenow",String(Math.floor(E))),f.style.width=`${E}%`;let D=Le(e)?"":K(x.waiting,...x.pace);j(b,e.pace==="loading"?"Reading its history\u2026":D),j(M,A.hidden?"":`${Math.floor(E)}%`),C.hidden=!b.textContent}}}function Ht(e,t,o,s){let{nodes:a}=e.parts.head,[r,i]=[lt(a,s),Me()],[l,d]=[n("div",{class:"images"}),n("div",{class:"log tail"})],p=n("section",{},n("div",{class:"b\
ar"},n("h4",{},"Images")),l),S=dt(e,t,o),w=n("section",{class:"value"}),[g,u,f]=[J(w,Z),B(),B()];return{element:n("div",{},r.element,S.element,i.element,p,d,w),update(b){let{parts:M}=e;g(M.value),w.hidden=!M.value,b.has("ranks")&&r.update(Le(e)?M.ranks.map(h=>({...h,phase:"unknown",usage:[]})):M.ranks),S.update(M.session),b.has("charts")&&i.update(M.charts);let A=Object.entries(M).filter(([h])=>h.
startsWith("image ")),C=A.some(([,h])=>h.rank>0);_(l,u(A,([h])=>h,([,h])=>Ye(h,C))),p.hidden=!A.length;let O=M.log.bars.map(([h,x],c)=>[-1-c,h,!1,x]),$=[...M.log.lines,...O].slice(M.charts.length?-5:-20);_(d,f($,String,h=>Ee(h,a>1))),d.hidden=!$.length}}}function ve(e,t){let o=n("div",{class:"plain"}),s=J(o,t);return{element:o,update:()=>s(...e())}}function pt(e,t){let{path:o}=e.address,{nodes:s}=e.
parts.head,a,r=!1,[i,l,d]=[!1,void 0,void 0],p=new Y(e,()=>N(new Set(["actions"]))),S=k=>p.doing("POST",`${o}/${k}`),w=at(e,p),g=n("input",{type:"number",min:.1,max:99,step:"any",value:5}),u=n("button",{onclick:()=>E("Profile")},"Measure"),f=n("section",{class:"bar"},n("label",{},"Seconds",g),u),b=ve(()=>[e.parts.profile??l,S("profile")],qe),M={Failure:ve(()=>{let{failures:k,head:P}=e.parts;return[
k,P.retried,!!P.raises&&P.finished]},Ke),Overview:Ht(e,p,t,k=>{w.choose(k),m("Logs"),O.Logs.focus()}),Logs:w,Stacks:ve(()=>[e.parts.stacks,S("stacks")],Qe),Profile:{...b,element:n("div",{},f,b.element)},Source:ve(()=>[d],Xe),Details:ve(()=>[e.parts.details],Ze)},A=k=>n("button",{role:"tab","data-page":k,onclick:()=>m(k)},k),C=Object.keys(M),O=Object.fromEntries(C.map(k=>[k,A(k)])),$=At(e,p,t,k=>{E(
k)}),h=n("div",{class:"notices"}),x=n("div",{class:"body",role:"tabpanel"}),c=ke(n("div",{role:"tablist"},Object.values(O)),k=>m(k.dataset.page)),v=B();async function E(k){if(m(k),!e.reachable)return;let P=k==="Profile"?{seconds:g.value}:{},W=await p.ask("POST",`${o}/${k.toLowerCase()}`,P);k==="Profile"&&(l=W??l),N(new Set(["actions"]))}async function D(){d=(await p.ask("GET",`${o}/source`))?.text,
N(new Set(["actions"]))}function m(k){if("ranks"in e.parts){a=k;for(let P of C)O[P].setAttribute("aria-selected",String(P===k)),O[P].tabIndex=P===k?0:-1;O[k].hidden=!1,x.setAttribute("aria-label",k),_(x,[M[k].element]),M[k].update(new Set([...Object.keys(e.parts),"shown"])),k==="Source"&&d===void 0&&D()}}function H(k){let P=k.kind==="stall"&&n("button",{onclick:()=>E("Stacks")},"Show stacks"),W=k.
job&&te("Stop it",()=>p.ask("POST",`jobs/${k.job}/stop`)),R=k.open,U=R&&n("button",{onclick:()=>re(t,R)},`Open ${R.name}`);return de(k,P,U,e.reachable&&W)}function T(){let{head:k,notices:P=[]}=e.parts,R=[...p.notices(k.finished?"":`To watch the job again, run ${k.attach}.`),...P],U=v(R,G=>`${R.indexOf(G)} ${G.kind} ${G.job} ${G.open?.id} ${e.reachable}`,H);U.forEach((G,Q)=>j(G.children[1],R[Q].text)),
_(h,U)}function N(k){let{parts:P}=e;if(r!==Le(e)&&k.add("ranks"),r=Le(e),$.update(P.head),T(),c.hidden=x.hidden=!("ranks"in P),x.hidden)return;let W=P.head.status==="failed"&&!i&&P.failures.length>0;i||=W,O.Failure.hidden=!i&&!(P.head.retried&&P.failures.length),j(O.Failure,i?"Failure":"Attempts"),O.Stacks.hidden=!P.stacks.length&&a!=="Stacks",O.Profile.hidden=!(P.profile??l)&&a!=="Profile",f.hidden=
!e.reachable||P.head.status!=="running",u.disabled=S("profile"),O.Source.hidden=!e.reachable&&a!=="Source",W||!a?m(W?"Failure":"Overview"):[...k].some(R=>R!=="head")&&M[a].update(k)}let ne=`--digits: ${String(s-1).length}ch`;return{element:n("div",{class:"card job",style:ne},$.element,h,c,x),update:N}}function ut(e){let t=Math.max(Math.floor(e),0),[o,s]=[Math.floor(t/60),Math.floor(t/3600)];return s?s<48?`${s} h ${o%60} min`:`${Math.floor(s/24)} d`:o?`${o} min`:`${t} s`}var ft=e=>e.replace(/(?<![·,]) /g,"\xA0"),Rt=e=>({path:`${e.kind==="sweep"?"sweeps":"jobs"}/${e.id}`,query:{}});function Vt({rows:e,sweeps:t}){let o=new Set([...e.map(a=>a.id),...Object.keys(t)]),s=new Map;for(let a of e){let r=[
a.sweep,a.session].find(i=>i&&o.has(i))??a.id;s.set(r,[...s.get(r)??[],a])}return[...s].map(([a,r])=>({row:r.find(i=>i.id===a)??t[a],members:r.filter(i=>i.id!==a)}))}function mt(e,t){let[o,s]=[new Set,new Set],a=new Y(e,C),i=n("input",{type:"search",placeholder:"Filter","aria-label":"Filter the jobs",oninput:()=>e.narrow({search:i.value})}),l=n("button",{class:"more",onclick:()=>e.narrow({most:String(
2*e.parts.rows.length)})}),d=n("button",{onclick:()=>t.open({path:"comparison",query:{jobs:[...o].join()}},ge(o.size,"job"))}),[p,S,w]=[n("span",{class:"faint facts"}),n("div",{class:"notices"}),n("ul")],g=n("div"),[u,f]=[S,g].map(h=>J(h,x=>x.map(c=>de(c)))),b=B();function M(h,x){h.delete(x)||h.add(x),C()}function A(h){let{id:x,kind:c}=h,v=Rt(h),E=n("input",{type:"checkbox","aria-label":`Compare ${h.
name}`,onchange:()=>M(o,x)}),D=n("button",{class:"link name",title:h.name,onclick:()=>t.open(v,h.name)},h.name),[m,H,T]=[n("span",{class:"state"}),n("span",{class:"faint facts"}),n("span",{class:"news"})],N=n("button",{onclick:()=>M(s,x)}),k=n("button",{title:"Go to the cell that started it",onclick:()=>a.attempt(t.reveal?.(x)??Promise.resolve())},"Cell"),P=te("Stop",()=>a.ask("POST",`${v.path}/st\
op`)),W=te("Delete",()=>a.ask("DELETE",v.path)),R=n("button",{title:$e,onclick:()=>Te(t,a,v.path)}),U=n("span",{class:"advice"}),G=n("span",{class:"row-actions"},N,k,R,P,W),Q=n("li",{"data-kind":c},n("span",{class:"tick"},c==="job"&&E),D,m,H,T,G,U),je=J(m,ee);return{element:Q,update({row:y,members:L},V){let F=a.doing("DELETE",v.path)?"deleting":a.doing("POST",`${v.path}/stop`)&&"stopping",ie=Date.
now()/1e3,oe=ut((y.ended??ie)-y.created),Ce=y.ended===null?`for ${oe}`:K(`took ${oe}`,`${ut(ie-y.ended)} ago`);je(F||(e.problem&&y.ended===null?"unknown":y.status)),se(H,ft(K(c!=="job"&&c,y.backend,y.holds,Ce))),se(T,ft(y.progress)),j(U,y.advice),j(R,a.doing("POST",`${v.path}/rerun`)?"Starting\u2026":"Run again"),R.hidden=!e.reachable||!!F||!y.can_rerun,j(N,ge(L.length,c==="sweep"?"trial":"cell")),
N.setAttribute("aria-expanded",String(s.has(x))),Q.classList.toggle("nested",V),E.checked=o.has(x),D.disabled=!e.reachable,N.hidden=!L.length,k.hidden=!t.reveal||c!=="job"||y.sweep!==null,P.hidden=!e.reachable||!!F||y.ended!==null,W.hidden=!e.reachable||!!F||y.ended===null}}}function C(){let{rows:h,counts:{found:x,active:c}}=e.parts;if(!i.value)for(let m of o)h.length===x&&!h.some(H=>H.id===m)&&o.
delete(m);let v=Vt(e.parts).flatMap(m=>[{entry:m,nested:!1},...(s.has(m.row.id)?m.members:[]).map(H=>({entry:{row:H,members:[]},nested:!0}))]),E=b(v,({entry:m})=>m.row.id,({entry:m})=>A(m.row));E.forEach((m,H)=>m.update(v[H].entry,v[H].nested)),_(w,E.map(m=>m.element));let D=i.value?"Nothing matches.":"There are none yet.";j(p,x?`${X(x)} in all \xB7 ${X(c)} active`:D),j(l,`Show more of the other ${X(
x-h.length)}`),j(d,`Compare ${o.size}`),[l.hidden,d.hidden]=[x<=h.length,o.size<2],u([...a.notices(),...e.parts.notices.filter(m=>m.kind!=="note")]),f(e.parts.notices.filter(m=>m.kind==="note"))}let O=n("div",{class:"title"},n("h3",{},"Jobs"),p,n("span",{class:"actions"},d,i)),$=n("div",{class:"pinned"},n("header",{},O),S);return{element:n("div",{class:"card jobs"},$,g,w,l),update:C}}var ht=`/* Colours come from the notebook's theme. Nothing is animated: that would take CPU from a local job. */

:host { display: block; flex: 1 1 auto; min-width: 0; }
* { box-sizing: border-box; }
[hidden] { display: none !important; }

.card, .below {
  --ink: var(--jp-ui-font-color1, var(--vscode-foreground, #1f2328));
  --paper: var(--jp-layout-color0, var(--vscode-editor-background, #fff));
  --faint: color-mix(in srgb, var(--ink) 68%, var(--paper));
  --rule: color-mix(in srgb, var(--ink) 15%, var(--paper));
  --wash: color-mix(in srgb, var(--ink) 4.5%, var(--paper));
  --accent: #3b82f6;
  --mono: var(--jp-code-font-family, ui-monospace, monospace);
  color: var(--ink);
}
.card {
  container-type: inline-size;
  margin: 4px 0;
  border: 1px solid var(--rule);
  border-radius: 10px;
  background: var(--paper);
  font: var(--jp-ui-font-size1, 13px) / 1.45 var(--jp-ui-font-family, system-ui, sans-serif);
  font-variant-numeric: tabular-nums;
  white-space: normal;
}

.running { --tone: #3b82f6; }
.done { --tone: #1fa463; }
.failed, .danger { --tone: #e5484d; }
.waiting { --tone: #d98a0b; }
.stopped { --tone: #858b94; }
.running, .done, .failed, .danger, .waiting, .stopped {
  --tone-ink: color-mix(in srgb, var(--tone) 70%, var(--ink));
  --tone-wash: color-mix(in srgb, var(--tone) 13%, var(--paper));
}
.faint { color: var(--faint); }
h3, h4, p, figure, pre { margin: 0; }
h3 { font-size: 1.2em; font-weight: 600; overflow-wrap: anywhere; }
h4 { font-size: 1em; font-weight: 600; }
b { font-weight: 600; }

/* Controls */
button, select, input { font: inherit; color: inherit; accent-color: var(--accent); }
button, select, input[type="search"], input[type="number"] {
  padding: 3px 10px;
  border: 1px solid var(--rule);
  border-radius: 6px;
  background: var(--paper);
}
button { cursor: pointer; white-space: nowrap; }
button:hover { background: var(--wash); }
button[aria-pressed="true"] { border-color: var(--accent); background: color-mix(in srgb, var(--accent) 13%, var(--paper)); }
button[aria-pressed="true"]::before { content: "\u2713 " / ""; }
button.link { overflow: hidden; padding: 0; border: 0; border-radius: 2px; background: none; text-align: left; text-overflow: ellipsis; }
button.link:hover:enabled { text-decoration: underline; }
button:disabled { cursor: default; }
button.danger { color: var(--tone-ink); }
button.armed { border-color: #cd2f35; background: #cd2f35; color: #fff; }
:focus { outline: none; }
:focus-visible { outline: 2px solid var(--accent); outline-offset: 1px; }
label { display: inline-flex; align-items: center; gap: 6px; }
input[type="number"] { width: 76px; color: var(--ink); }
input[type="range"] { width: 90px; height: 14px; margin: 0; }
.icon { flex: none; width: 12px; height: 12px; fill: none; stroke: currentColor; stroke-width: 1.5; stroke-linecap: round; stroke-linejoin: round; }
.running-icon, .stopped-icon { fill: currentColor; }
.note-icon, .warning-icon, .waiting-icon { stroke-width: 1.2; }
.swatch { flex: none; width: 22px; height: 8px; stroke-width: 2.5; }
.badge, .phase { display: inline-flex; align-items: center; gap: 4px; color: var(--tone-ink); white-space: nowrap; }
.badge { padding: 2px 10px 2px 7px; border-radius: 99px; background: var(--tone-wash); font-size: 0.93em; font-weight: 600; vertical-align: middle; }
.tag { margin-right: 8px; padding: 1px 6px; border: 1px solid var(--tone, var(--rule)); border-radius: 4px; font-size: 0.88em; font-weight: 400; }
td .tag { margin-left: 8px; color: var(--tone-ink); }

/* Header */
header { padding: 12px 16px 8px; }
.title { display: flex; flex-wrap: wrap; align-items: center; gap: 4px 10px; min-height: 27px; }
.actions { display: flex; gap: 6px; margin-left: auto; }
.progress { height: 6px; margin-top: 10px; border-radius: 3px; background: var(--rule); overflow: hidden; }
.progress > div { height: 100%; border-radius: 3px; background: var(--tone); }
.pace { display: flex; justify-content: space-between; gap: 12px; margin-top: 5px; color: var(--faint); overflow-wrap: anywhere; }
.pace > :last-child { flex: none; }
.notice { display: flex; align-items: center; gap: 8px; margin: 0 16px 6px; padding: 6px 10px; border-radius: 6px; background: var(--tone-wash); }
.notice > .icon { width: 14px; height: 14px; color: var(--tone-ink); }
.notice > span { flex: 1; white-space: pre-wrap; overflow-wrap: anywhere; }
[role="tablist"] { display: flex; flex-wrap: wrap; gap: 0 4px; padding: 0 8px; border-bottom: 1px solid var(--rule); }
[role="tab"] { margin-bottom: -1px; padding: 6px 8px; border: 0; border-bottom: 2px solid transparent; border-radius: 0; background: none; color: var(--faint); }
[role="tab"][aria-selected="true"] { border-color: var(--accent); color: var(--ink); font-weight: 600; }
.body { padding: 0 16px 14px; }
.body section, .tail, .plain > * { margin-top: 12px; }
.bar { display: flex; flex-wrap: wrap; align-items: center; gap: 6px 12px; min-height: 26px; margin-bottom: 6px; }
.bar > h4, .bar > .count { margin-right: auto; }
.bar label { color: var(--faint); }

/* Ranks */
.ranks { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(184px, 100%), 1fr)); gap: 8px; }
.tile { display: grid; align-content: start; gap: 1px; padding: 7px 10px; border-radius: 8px; text-align: left; }
.tile > .faint { font-size: 0.92em; white-space: normal; overflow-wrap: anywhere; }
.tile.failed { border-color: var(--tone); }
.top { display: flex; align-items: center; justify-content: space-between; gap: 7px; }
.top > .phase { font-size: 0.92em; }
.ranks.small { grid-template-columns: repeat(auto-fill, minmax(38px, 1fr)); gap: 2px; max-height: 300px; margin: -3px; padding: 3px; overflow-y: auto; }
.small .tile { display: flex; align-items: center; gap: 2px; padding: 2px 3px; border: 0; border-radius: 4px; background: var(--tone-wash); color: var(--tone-ink); font-size: 10px; }
.small .tile:hover { box-shadow: inset 0 0 0 1px var(--tone); }
.small .tile.failed { background: #cd2f35; color: #fff; font-weight: 600; }
.small .icon { width: 10px; height: 10px; }
.counts { display: flex; flex-wrap: wrap; gap: 12px; }
.detail { margin-top: 6px; overflow-wrap: anywhere; }

/* Charts */
.charts { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(280px, 100%), 1fr)); gap: 8px 20px; }
.chart { position: relative; min-width: 0; }
.chart > svg { display: block; width: 100%; touch-action: pan-y; }
.chart figcaption { display: flex; align-items: baseline; gap: 8px; padding-right: 12px; white-space: nowrap; }
.chart figcaption > b { overflow: hidden; text-overflow: ellipsis; font-weight: 400; color: var(--faint); }
.chart .remark { font-size: 0.92em; }
.chart .last { font-size: 1.15em; font-weight: 600; }
.chart button { margin-left: auto; padding: 0 7px; color: var(--faint); font-size: 0.88em; }
.chart text { fill: var(--faint); font-size: 10.5px; }
text.x { text-anchor: middle; }
text.y { text-anchor: end; }
.grid { stroke: var(--rule); opacity: 0.65; }
.axis { stroke: color-mix(in srgb, var(--ink) 35%, var(--paper)); }
.line { fill: none; stroke-width: 1.7; stroke-linejoin: round; }
.band { fill-opacity: 0.16; stroke-opacity: 0.38; stroke-linejoin: round; }
.dot { stroke: var(--paper); stroke-width: 1.5; }
.bad { stroke: #e5484d; stroke-width: 2; opacity: 0.4; }
.chart .bad-label { fill: #e5484d; stroke: var(--paper); stroke-width: 3; paint-order: stroke; font-weight: 700; }
.tip { position: absolute; top: 28px; z-index: 2; width: max-content; max-width: 100%; padding: 5px 9px; border: 1px solid var(--rule); border-radius: 6px; background: var(--paper); box-shadow: 0 3px 12px #0003; font-size: 0.92em; pointer-events: none; }
.tip > div, .legend > div, .legend span { display: flex; flex-wrap: wrap; align-items: center; gap: 0 6px; }
.legend > div { gap: 2px 14px; margin-bottom: 8px; font-size: 0.92em; }
.images { display: flex; flex-wrap: wrap; align-items: flex-end; gap: 10px; }
.images img { display: block; max-width: 100%; max-height: 420px; border-radius: 4px; background: #fff; }

/* Logs and tracebacks */
.log, pre { padding: 8px 10px; border-radius: 8px; background: var(--wash); font: 12px / 1.5 var(--mono); white-space: pre-wrap; overflow-wrap: anywhere; }
.log:not(.tail), pre { position: relative; max-height: 380px; overflow: auto; overflow-anchor: none; }
.log:not([data-empty=""], .tail)::after { content: attr(data-empty); color: var(--faint); }
.row { display: flex; flex-wrap: wrap; column-gap: 8px; min-height: 1.5em; }
.who { box-sizing: content-box; min-width: var(--digits); padding-right: 7px; border-right: 1px solid var(--rule); color: var(--faint); text-align: right; user-select: none; }
.stderr > .who { border-right: 1px dotted #d98a0b; }
.text { flex: 1 1 0; min-width: 0; }
.tail .text { display: -webkit-box; -webkit-box-orient: vertical; -webkit-line-clamp: 3; overflow: hidden; }
mark { border-radius: 2px; background: #ffd54a; color: #000; }
.row.found { background: color-mix(in srgb, #ffd54a 30%, transparent); }
.row > button { align-self: start; padding: 0 6px; font-size: 0.9em; opacity: 0; user-select: none; }
.row:hover > button, .row > button:focus { opacity: 1; }
.cause { padding: 8px 12px; border-left: 3px solid var(--tone); border-radius: 4px; background: var(--tone-wash); font-weight: 600; white-space: pre-wrap; overflow-wrap: anywhere; }
summary { cursor: pointer; overflow-wrap: anywhere; }
details > pre { margin-top: 6px; }

/* Tables */
table { width: 100%; border-collapse: collapse; }
th, td { padding: 4px 12px 4px 0; border-top: 1px solid var(--rule); text-align: left; }
thead th { border-top: 0; color: var(--faint); font-size: 0.92em; font-weight: 400; }
tbody th { font-weight: 600; }
.columns { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(330px, 100%), 1fr)); gap: 0 28px; margin: 0; }
.columns h4 { margin-bottom: 4px; }
.columns td { vertical-align: top; }
.columns td:last-child { overflow-wrap: anywhere; }
.wide { padding: 0 16px 8px; overflow-x: auto; }
.wide th, .wide td { padding: 5px 16px 5px 0; white-space: nowrap; }
.wide td { max-width: 40cqw; overflow: hidden; text-overflow: ellipsis; }
.wide th .link { max-width: 30cqw; color: inherit; vertical-align: bottom; }
.wide tbody th > * { margin-right: 6px; vertical-align: middle; }
.wide tbody th > .link { max-width: none; vertical-align: baseline; }
.wide .reason td { max-width: 0; padding-top: 0; border: 0; overflow: visible; }
.reason span { position: sticky; left: 0; display: block; width: calc(100cqw - 40px); color: var(--tone-ink); white-space: normal; overflow-wrap: anywhere; }
.session section > div { overflow-x: auto; }
.session .bar > h4 { margin-right: 0; }
.session .link { font-weight: 600; }
.session td { white-space: nowrap; }
.session code { font: 12px var(--mono); }
th[aria-sort="ascending"]::after { content: " \u2191"; }
th[aria-sort="descending"]::after { content: " \u2193"; }
.share { display: block; padding: 0 6px; border-radius: 3px; background: linear-gradient(90deg, color-mix(in srgb, var(--accent) 30%, var(--paper)) var(--share), var(--wash) 0); }

/* The list of jobs */
.jobs ul { max-height: 480px; margin: 0; padding: 0; overflow-y: auto; list-style: none; }
.jobs li { display: grid; grid-template-columns: 14px minmax(0, 3fr) 104px minmax(0, 6fr) minmax(0, 5fr) 210px; align-items: center; gap: 2px 8px; padding: 5px 16px; border-top: 1px solid var(--rule); }
.jobs li.nested { background: var(--wash); box-shadow: inset 3px 0 var(--rule); }
.jobs li > .facts, .news, .advice, .jobs .name { white-space: normal; overflow-wrap: anywhere; }
.jobs .name { justify-self: start; max-width: 100%; font-weight: 600; }
.advice { grid-column: 2 / -1; font-size: 0.92em; }
.advice:empty { display: none; }
.tick, .tick input { display: flex; margin: 0; }
.row-actions { display: flex; flex-wrap: wrap; justify-content: end; gap: 4px; }
.row-actions button { padding: 1px 7px; }
button[aria-expanded]::before { content: "\u25B8 " / ""; }
button[aria-expanded="true"]::before { content: "\u25BE " / ""; }
.more { margin: 8px 16px; }
.below > button { margin: 6px 0 2px; font: var(--jp-ui-font-size1, 13px) var(--jp-ui-font-family, sans-serif); }
.waiting-for { padding: 12px 16px; color: var(--faint); }

/* A view that has a whole tab, or the sidebar, to itself */
.tab > .card, .sidebar > .card { margin: 0; border: 0; border-radius: 0; }
.tab .log:not(.tail), .tab pre { max-height: max(380px, 100vh - 330px); }
.sidebar > .card { --paper: var(--jp-layout-color1); }
.sidebar .jobs ul { max-height: none; }
.sidebar .pinned { position: sticky; top: 0; z-index: 1; max-height: 60vh; margin-bottom: -1px; border-bottom: 1px solid var(--rule); background: var(--paper); overflow-y: auto; }

@container (max-width: 720px) {
  .jobs li { grid-template-columns: 14px minmax(0, 1fr) auto; padding: 8px 10px; }
  .jobs li > .facts, .news, .row-actions { grid-column: 2 / -1; font-size: 0.92em; }
  .news:empty { display: none; }
  .row-actions { justify-content: start; }
  .jobs .actions { flex: 1 0 100%; min-width: 0; }
  .jobs .actions input { flex: 1; min-width: 0; }
}
@container (max-width: 480px) {
  header { padding-inline: 10px; }
  .body, .wide { padding-inline: 10px; }
  .notice { flex-wrap: wrap; margin-inline: 10px; }
  .notice > span { flex-basis: 80%; }
  .bar input[type="search"] { flex: 1; min-width: 0; }
  /* As in Notebook 7's side panel: each job of a comparison is a block, and the heads only sort. */
  .wide table, .wide thead, .wide tbody { display: block; }
  .wide tr { display: flex; flex-wrap: wrap; align-items: center; gap: 2px 12px; padding: 6px 0; }
  .wide thead tr::before { content: "Sort by"; font-size: 0.92em; }
  .wide tbody tr:not(.reason) { border-top: 1px solid var(--rule); }
  .wide th, .wide td, .wide .reason td { max-width: 100%; padding: 0; border: 0; white-space: normal; overflow-wrap: anywhere; }
  .wide tbody th { display: flex; flex: 1 0 100%; align-items: center; }
  .wide tbody th > .link { white-space: normal; }
  .wide td[data-head]::before { content: attr(data-head) " "; color: var(--faint); }
  .wide td:empty { display: none; }
  .wide .reason { padding-top: 0; }
}
@media (forced-colors: active) {
  .progress > div { background: Highlight; }
}
`;function Dt(e){let t=n("div",{class:"below"}),o,a=gt(e,{open:(r,i)=>{o?.();let l=new le(e.connection,r),d=He(l);o=()=>{l.dispose(),d.dispose(),I(t)},I(t,n("button",{onclick:o},`Close ${i}`),d.element)}});return{...a,element:n("div",{},a.element,t),dispose:()=>o?.()}}function gt(e,t){let{path:o}=e.address;return o.startsWith("jobs/")?pt(e,t):o!=="jobs"?nt(e,t):mt(e,t)}function It(e){let t=e.getSelection?.()??
getSelection();return!!(t&&!t.isCollapsed&&e.contains(t.anchorNode))}function He(e,t,o=""){let s=n("div",{class:"jt-live"}),[a,r]=[s.attachShadow({mode:"open"}),n("div",{class:o})];a.append(n("style",{},ht),r);let i=new Set(Object.keys(e.parts)),l,d=!0,p=()=>d&&!document.hidden;function S(){if(!l&&!Object.keys(e.parts).length){let A=e.missing&&e.address.path!=="jobs"?`${e.problem} It may have been\
 deleted.`:e.problem||"Loading\u2026";I(r,n("p",{class:"card waiting-for"},A));return}if(!l)I(r,(l=t?gt(e,t):Dt(e)).element);else if(!p()&&e.pace!=="over"&&!e.problem)return;let b=It(a)?["head","title"].filter(M=>i.has(M)):[...i];for(let M of b)i.delete(M);l.update(new Set(b))}let w=b=>{for(let M of b)i.add(M);S()},g=()=>i.size&&S(),u=()=>{e.setSeen(p()),g()},f=new IntersectionObserver(b=>{d=b[b.length-
1].isIntersecting,u()});return f.observe(s),document.addEventListener("visibilitychange",u),document.addEventListener("selectionchange",g),s.addEventListener("keydown",b=>{b.ctrlKey||b.metaKey||b.altKey||b.shiftKey&&b.key==="Enter"||b.stopPropagation()}),e.listeners.add(w),S(),{element:s,dispose(){e.listeners.delete(w),document.removeEventListener("visibilitychange",u),document.removeEventListener(
"selectionchange",g),f.disconnect(),l?.dispose?.()}}}var Wt=45e3,bt="The kernel no longer answers.",Re=class{constructor(t){this.model=t;this.settings=t.get("settings"),this.watch=new le(this,this.settings.address,!0),this.receive({update:this.settings.first}),t.on("msg:custom",o=>this.receive(o)),t.on("comm:close",()=>this.lose()),this.kernel?.statusChanged?.connect((o,s)=>/restarting|dead/.test(s)&&this.lose()),this.kernel?.disposed?.connect(()=>this.
lose())}model;watch;settings;waiting=new Map;silence;get kernel(){return this.model.widget_manager?.kernel}get hasControl(){return!!(this.settings.control&&this.kernel?.sendControlMessage)}get reachable(){return this.hasControl||!this.watch.parts.head?.blocking}ask(t,o,s={}){let a=String(Math.random());return new Promise((r,i)=>{this.waiting.set(a,({answer:l,error:d})=>d?i(new Error(d)):r(l)),this.
send({number:a,method:t,path:o,query:s})})}send(t){let[o,s]=[this.kernel,{...t,panel:this.settings.panel}];if(!o||!this.hasControl)return this.model.send(s);let r={channel:"control",header:{msg_id:`${this.settings.panel}-${Math.random()}`,msg_type:this.settings.control,session:o.clientId,username:o.username,date:new Date().toISOString(),version:"5.3"},parent_header:{},metadata:{},content:s,buffers:[]};
o.sendControlMessage?.(r)}receive(t){t.number?(this.waiting.get(t.number)?.(t),this.waiting.delete(t.number)):t.update&&(clearTimeout(this.silence),t.update.pace!=="over"&&!t.silent&&(this.silence=window.setTimeout(()=>this.lose(),Wt)),this.watch.polling||this.watch.take(t.update))}lose(){for(let t of this.waiting.values())t({error:bt});this.waiting.clear(),this.watch.fail(bt)}},to=()=>{let e;return{
initialize({model:t}){e=new Re(t)},render({el:t}){e.send({});let o=He(e.watch);return t.append(o.element),()=>o.dispose()}}};export{to as default};
